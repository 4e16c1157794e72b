//! How much memory the system lets this process have.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// Left for all that is not a tensor: stacks, graphs, tokenizers and page tables.
const RESERVE: usize = 32 << 20;
/// That overhead grows with the tensors, so the total divided by this is reserved too.
const RESERVED_SHARE: usize = 64;

/// The machine's memory, or the process's cgroup limit if that is less.
pub fn total_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let machine = usize::try_from(system.total_memory()).ok().filter(|&bytes| bytes > 0);
    // `sysinfo` reads only the root group, and systemd and Slurm set their limits further down.
    let [groups, mounts] =
        ["/proc/self/cgroup", "/proc/self/mountinfo"].map(|file| read_to_string(file).unwrap_or_default());
    let limits =
        limit_files(&groups, &mounts).into_iter().filter_map(|file| read_to_string(file).ok()?.trim().parse().ok());
    limits.chain(machine).min().unwrap_or(usize::MAX)
}

/// The part of [`total_memory`] that tensors may use. With no reserve, the OOM killer would strike before an allocation
/// failed.
pub fn memory_for_tensors() -> usize {
    let (total, status) = (total_memory(), read_to_string("/proc/self/status").unwrap_or_default());
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    let reserved = kib.unwrap_or(0_usize) * 1024 + RESERVE + total / RESERVED_SHARE;
    total - reserved.min(total / 2)
}

/// The files that hold the memory limits of the process's cgroups and of their ancestors.
fn limit_files(groups: &str, mounts: &str) -> Vec<PathBuf> {
    let files_under = |mount: &str| {
        let (place, source) = mount.split_once(" - ")?;
        let (place, source): (Vec<_>, Vec<_>) = (place.split(' ').collect(), source.split(' ').collect());
        let (controller, name) = match source[..] {
            ["cgroup2", ..] => ("", "memory.max"),
            ["cgroup", _, options] if options.split(',').any(|option| option == "memory") => {
                ("memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|listed| listed == controller).then_some(Path::new(group))
        })?;
        // A container sees only its own branch of the tree.
        let (below, folder) = (group.strip_prefix(place.get(3)?).unwrap_or(Path::new("")), Path::new(place.get(4)?));
        Some(Vec::from_iter(below.ancestors().map(|group| folder.join(group).join(name))))
    };
    mounts.lines().filter_map(files_under).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_group_and_all_above_it_are_asked() {
        let unified = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n35 25 0:30 / /cg rw shared:9 - cgroup2 cgroup2 rw\n";
        assert_eq!(
            limit_files("0::/system.slice/job.scope\n", unified),
            ["/cg/system.slice/job.scope/memory.max", "/cg/system.slice/memory.max", "/cg/memory.max"]
                .map(PathBuf::from)
        );
        let container = "40 30 0:33 /docker/7 /cg/cpu ro - cgroup cgroup rw,cpu\n\
                         41 30 0:34 /docker/7 /cg/memory ro - cgroup cgroup rw,memory\n";
        assert_eq!(
            limit_files("5:cpu:/docker/7\n4:memory:/docker/7/job\n0::/\n", container),
            ["/cg/memory/job/memory.limit_in_bytes", "/cg/memory/memory.limit_in_bytes"].map(PathBuf::from)
        );
    }
}
