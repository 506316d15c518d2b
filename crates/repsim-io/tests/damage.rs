//! Seeded damage to sound files: no reader may panic, or allocate more than the limits allow.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use repsim_core::draws;
use repsim_io::{Dataset, Inputs, RdmSide, ReadOptions, Samples};

static LARGEST: AtomicUsize = AtomicUsize::new(0);

struct Watched;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.fetch_max(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises hold for it too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// The members of a `.pt`, so that its pickle can be damaged without its checksum giving that away.
fn repack(bytes: &[u8], mut change: impl FnMut(&mut Vec<u8>)) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(bytes)).unwrap();
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).unwrap();
        let mut contents = Vec::new();
        // A member without a checksum is read whole before that is found.
        let _ = std::io::Read::read_to_end(&mut member, &mut contents);
        let name = member.name().unwrap().into_owned();
        if name.ends_with(".pkl") {
            change(&mut contents);
        }
        writer
            .start_file(
                name,
                zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
            )
            .unwrap();
        std::io::Write::write_all(&mut writer, &contents).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn damaged_files_are_read_or_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let mut draw = draws(1, 0);
    let mut damage = |bytes: &mut Vec<u8>| {
        for _ in 0..=draw(3) {
            let at = draw(bytes.len());
            let other = draw(bytes.len());
            match draw(12) {
                0 => bytes.truncate(at + 1),
                1 | 2 => bytes.insert(at, bytes[other]),
                3..=5 => bytes[at] = bytes[other],
                6..=8 => bytes[at] = b"\xff\x009,;\n\"#(e"[draw(10)],
                _ => bytes[at] ^= 1 << draw(8),
            }
        }
    };
    let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/formats");
    let folders = [
        "checksums",
        "same",
        "rdms",
        "packed",
        "coordinates",
        "layouts",
        "links",
        "sparse",
        "pictures",
    ];
    // Links lead to these.
    for name in ["target.h5", "values.bin"] {
        std::fs::copy(formats.join("links").join(name), scratch.path().join(name)).unwrap();
    }
    let samples = folders
        .into_iter()
        .flat_map(|folder| formats.join(folder).read_dir().unwrap());
    let mut samples: Vec<_> = samples.map(|entry| entry.unwrap().path()).collect();
    samples.sort();
    let mut read = 0;
    let mut refused = 0;
    for sample in samples {
        let sound = std::fs::read(&sample).unwrap();
        let file = scratch.path().join(sample.file_name().unwrap());
        for round in 0..600 {
            let mut bytes = sound.clone();
            if round % 4 > 0
                && sample
                    .extension()
                    .is_some_and(|extension| extension == "pt" || extension == "pth")
            {
                bytes = repack(&sound, &mut damage);
            } else {
                damage(&mut bytes);
            }
            let _ = Samples::parse(&String::from_utf8_lossy(&bytes[..bytes.len().min(round % 7)]), 0);
            std::fs::write(&file, bytes).unwrap();
            let holds_rdms = ["rdms", "pictures"]
                .iter()
                .any(|folder| sample.parent().unwrap().ends_with(folder));
            let rdm = holds_rdms.then_some(RdmSide::Zoo);
            let read_as = ReadOptions {
                rdm,
                ..ReadOptions::default()
            };
            let zoo = Dataset::open(&Inputs {
                zoo: vec![file.clone()],
                against: Vec::new(),
                read: read_as,
            });
            match zoo.and_then(|zoo| {
                zoo.entries
                    .iter()
                    .try_for_each(|entry| entry.layer.each_row(|_| ()))
            }) {
                Ok(()) => read += 1,
                Err(error) => {
                    assert!(error.to_string().contains(file.to_str().unwrap()), "{error}");
                    refused += 1;
                }
            }
            assert!(
                LARGEST.load(Ordering::Relaxed) <= 32 << 20,
                "{} in round {round}",
                sample.display()
            );
        }
        std::fs::write(&file, sound).unwrap();
    }
    assert!(read > 1000 && refused > 1000, "{read} read and {refused} refused");
}
