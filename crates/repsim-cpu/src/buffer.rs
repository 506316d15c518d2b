//! Aligned memory for stacks and scratch.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use repsim_core::Result;

use crate::kept;
use crate::memory::Memory;

/// Values that are aligned for any vector. Their memory may be [kept](crate::kept) for a later buffer.
pub struct Buffer<T> {
    /// It may be longer than `byte_count`.
    memory: Memory,
    byte_count: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Zeros.
    pub fn new(len: usize) -> Result<Self> {
        Self::allocate(len, |reused| reused.fill(0))
    }

    /// Any values, for a caller that writes each before it reads it.
    pub fn unspecified(len: usize) -> Result<Self> {
        Self::allocate(len, |_| {})
    }

    fn allocate(len: usize, prepare_reused: impl FnOnce(&mut [u8])) -> Result<Self> {
        let byte_count = len.saturating_mul(size_of::<T>());
        let memory = match kept::take(byte_count) {
            Some(mut memory) => {
                prepare_reused(&mut memory[..byte_count]);
                memory
            }
            None => Memory::zeroed(byte_count)?,
        };
        Ok(Self {
            memory,
            byte_count,
            element: PhantomData,
        })
    }

    /// `len` unspecified values from the buffer in `slot`, which is made or replaced if it has fewer.
    pub fn at_least(slot: &mut Option<Self>, len: usize) -> Result<&mut [T]> {
        let buffer = match slot.take().filter(|buffer| buffer.len() >= len) {
            Some(buffer) => buffer,
            None => Self::unspecified(len)?,
        };
        Ok(&mut slot.insert(buffer)[..len])
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        kept::give(std::mem::replace(&mut self.memory, Memory::EMPTY));
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.memory[..self.byte_count])
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory[..self.byte_count])
    }
}
