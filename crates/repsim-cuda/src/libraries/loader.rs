//! What this crate asks of the system's loader.

use std::error::Error as _;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

use libloading::Library;
use repsim_core::{Error, Result};

/// Opens one of NVIDIA's libraries, by its path or its name. The error is the loader's own message.
pub(super) fn open(file: &Path) -> Result<Library, String> {
    // All its symbols are bound now. Bound lazily, some could come from another release that the process loads later.
    #[cfg(unix)]
    // SAFETY: loading NVIDIA's libraries runs only their own initialisers.
    let library =
        unsafe { libloading::os::unix::Library::open(Some(file), libc::RTLD_NOW) }.map(Library::from);
    #[cfg(not(unix))]
    // SAFETY: as above.
    let library = unsafe { Library::new(file) };
    library.map_err(|error| error.source().unwrap_or(&error).to_string())
}

/// The library of this name that the process has already loaded, from whichever folder.
#[cfg(unix)]
pub(super) fn already_loaded(name: &str) -> Option<Library> {
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so nothing runs.
    let library =
        unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
    library.ok().map(Library::from)
}

/// The file that a loaded function comes from, with links resolved.
#[cfg(unix)]
pub(super) fn file_of(function: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: its fields are pointers, which may be null.
    let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: the call only looks the address up, and writes `info`.
    if unsafe { libc::dladdr(function, &mut info) } == 0 {
        return None;
    }
    // SAFETY: after a success this is a C string, which lives as long as the library.
    let name = unsafe { CStr::from_ptr(info.dli_fname) };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// On other systems, opening a library by its name gives the loaded copy anyway.
#[cfg(not(unix))]
pub(super) fn already_loaded(_name: &str) -> Option<Library> {
    None
}

#[cfg(not(unix))]
pub(super) fn file_of(_function: *const c_void) -> Option<PathBuf> {
    None
}

/// Looks a symbol up in a library and in those that it depends on. `title` names the library in the error.
///
/// # Safety
/// `T` must be the symbol's type, and may be used only while the library is loaded.
pub(super) unsafe fn symbol<T: Copy>(library: &Library, title: &str, name: &str) -> Result<T> {
    // SAFETY: the caller vouches for the type.
    match unsafe { library.get::<T>(name) } {
        Ok(symbol) => Ok(*symbol),
        Err(_) => Err(Error::device(format!(
            "{title} lacks the symbol {name}: update it to CUDA 12 or later"
        ))),
    }
}

/// Declares a struct that holds a library, and a pointer to each of the listed C functions in it.
macro_rules! functions {
    ($table:ident in $title:literal -> $status:ty { $(fn $name:ident($($parameter:ident: $type:ty),* $(,)?);)* }) => {
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> $status,)*
            _library: libloading::Library,
        }

        impl $table {
            fn of(library: libloading::Library) -> repsim_core::Result<Self> {
                Ok(Self {
                    // SAFETY: the types are those of NVIDIA's header, and the struct keeps the library loaded.
                    $($name: unsafe { super::loader::symbol(&library, $title, stringify!($name)) }?,)*
                    _library: library,
                })
            }
        }
    };
}

pub(super) use functions;
