//! The product as its users meet it: the library's functions and the `repsim` command.

#[macro_use]
mod harness;

mod axes;
mod bad_input;
mod chance;
mod checksums;
mod command_line;
mod dependent_samples;
mod digits;
mod extend;
mod extracted;
mod faults;
mod file_systems;
mod files;
mod folders;
mod formats;
mod gpus;
mod intervals;
mod killed_writers;
mod labels;
mod library;
mod limits;
mod matrices;
mod measures;
mod more_measures;
mod order;
mod out_of_core;
mod parquet_files;
mod pitfalls;
mod properties;
mod published;
mod ranking;
mod rdms;
mod reader_memory;
mod released;
mod report;
mod resident;
mod ridge;
mod rows;
mod shards;
mod slurm;
mod structure;
mod subjects;
mod upgrade;
