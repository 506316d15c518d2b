//! Which processes see a lock on a file.
//!
//! Lustre's `localflock` and NFS's `nolock` grant locks that other nodes do not see. On such a file system, a file that
//! looks unlocked may still have a writer on another node.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

/// The scope of a lock that every node of a cluster sees.
const ALL_NODES: &str = "shared";

/// The scope of this process's locks in `folder`: a name for the set of processes that see them. Processes with the
/// same scope see each other's locks.
pub fn of(folder: &Path) -> String {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    if folder
        .canonicalize()
        .is_ok_and(|folder| spans_nodes(&mounts, &folder))
    {
        return ALL_NODES.into();
    }
    // Assume that only this machine sees the lock. Its boot id identifies it, or else its host name.
    let machine_id = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
    format!("{:016x}", xxh3_64(&machine_id))
}

#[cfg(unix)]
fn host_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().into()
}

#[cfg(not(unix))]
fn host_name() -> Vec<u8> {
    std::env::var("COMPUTERNAME").unwrap_or_default().into()
}

/// A line of `/proc/self/mounts`.
struct Mount<'a> {
    point: String,
    file_system: &'a str,
    options: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        // The first field is the device. A space within the mount point is written as the octal escape `\040`.
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        Some(Self {
            point,
            file_system: fields.next()?,
            options: fields.next()?,
        })
    }

    fn has(&self, option: &str) -> bool {
        self.options.split(',').any(|given| given == option)
    }

    fn shares_locks(&self) -> bool {
        match self.file_system {
            "nfs" | "nfs4" => self.has("local_lock=none") && !self.has("nolock"),
            "lustre" => self.has("flock"),
            _ => false,
        }
    }
}

/// Whether the file system that holds `folder` is known to show a lock to every node.
fn spans_nodes(mounts: &str, folder: &Path) -> bool {
    let innermost_mount = mounts
        .lines()
        .filter_map(Mount::parse)
        .filter(|mount| folder.starts_with(&mount.point))
        .max_by_key(|mount| mount.point.len());
    innermost_mount.is_some_and(|mount| mount.shares_locks())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_locks_that_a_server_keeps_span_nodes() {
        let mounts = "/dev/vda / ext4 rw 0 0\n\
                      auto /home autofs rw 0 0\n\
                      a:/home /home nfs4 rw,vers=4.2,local_lock=none 0 0\n\
                      a:/old /home/old\\040lab nfs rw,nolock,local_lock=all 0 0\n\
                      b@tcp:/fs /scratch lustre rw,flock 0 0\n\
                      b@tcp:/fs /project lustre rw,localflock 0 0\n";
        for (folder, spans) in [
            ("/tmp", false),
            ("/home/ada", true),
            ("/homework", false),
            ("/home/old lab/ada", false),
            ("/scratch", true),
            ("/project/ada", false),
        ] {
            assert_eq!(spans_nodes(mounts, Path::new(folder)), spans, "{folder}");
        }
    }
}
