//! How many threads to compute with.

/// A few fast cores alone cannot keep memory busy, so up to this many threads are used whatever they run on.
const MIN_THREADS: usize = 4;

/// A thread for each performance core that the process may use, within its container's quota. A step waits for its
/// slowest thread, and two on one core only take turns with its multipliers.
pub(super) fn threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    performance_cores().map_or(allowed, |cores| allowed.min(cores.max(MIN_THREADS)))
}

/// One of the CPUs that the system schedules on.
#[cfg(any(target_os = "linux", windows, test))]
struct Logical {
    /// The same for those that share a core.
    core: String,
    is_efficient: bool,
}

#[cfg(any(target_os = "linux", windows, test))]
fn count(all: &[Logical]) -> Option<usize> {
    let cores: std::collections::HashSet<&str> =
        all.iter().filter(|cpu| !cpu.is_efficient).map(|cpu| &*cpu.core).collect();
    (!cores.is_empty()).then_some(cores.len())
}

#[cfg(target_os = "linux")]
fn performance_cores() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    count(&from_sysfs(allowed, |file| std::fs::read_to_string(format!("/sys/devices/{file}")).ok())?)
}

/// Intel's efficiency cores are listed. ARM's have under half the capacity of the best.
#[cfg(any(target_os = "linux", test))]
fn from_sysfs(allowed: &str, read: impl Fn(&str) -> Option<String>) -> Option<Vec<Logical>> {
    let numbers = |list: &str| -> Vec<usize> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        list.trim().split(',').filter_map(range).flatten().collect()
    };
    let (allowed, atoms) = (numbers(allowed), numbers(&read("cpu_atom/cpus").unwrap_or_default()));
    let capacity =
        |cpu: &usize| read(&format!("system/cpu/cpu{cpu}/cpu_capacity"))?.trim().parse::<usize>().ok();
    let best = allowed.iter().filter_map(capacity).max().unwrap_or(0);
    let logical = |cpu: &usize| {
        let is_efficient = atoms.contains(cpu) || capacity(cpu).is_some_and(|own| 2 * own < best);
        Some(Logical {
            core: read(&format!("system/cpu/cpu{cpu}/topology/thread_siblings_list"))?,
            is_efficient,
        })
    };
    allowed.iter().map(logical).collect()
}

#[cfg(target_vendor = "apple")]
fn performance_cores() -> Option<usize> {
    let read = |name: &std::ffi::CStr| {
        let (mut count, mut size) = (0u32, size_of::<u32>());
        // SAFETY: the name ends in a zero, `size` is that of `count`, and nothing is set.
        let status = unsafe {
            libc::sysctlbyname(name.as_ptr(), (&raw mut count).cast(), &mut size, std::ptr::null_mut(), 0)
        };
        (status == 0 && count > 0).then_some(count as usize)
    };
    // The last of several levels has the efficiency cores.
    let efficient = read(c"hw.nperflevels").filter(|levels| *levels > 1).and_then(|levels| {
        read(&std::ffi::CString::new(format!("hw.perflevel{}.physicalcpu", levels - 1)).ok()?)
    });
    read(c"hw.physicalcpu")?.checked_sub(efficient.unwrap_or(0))
}

#[cfg(windows)]
fn performance_cores() -> Option<usize> {
    use windows_sys::Win32::System::SystemInformation::{
        GetSystemCpuSetInformation, SYSTEM_CPU_SET_INFORMATION,
    };
    let mut sets = vec![SYSTEM_CPU_SET_INFORMATION::default(); 4096];
    let (room, mut bytes) = (size_of_val(&sets[..]) as u32, 0);
    // SAFETY: the buffer has that many bytes, and no process is named.
    let is_read =
        unsafe { GetSystemCpuSetInformation(sets.as_mut_ptr(), room, &mut bytes, std::ptr::null_mut(), 0) };
    sets.truncate(if is_read == 0 { 0 } else { bytes as usize / size_of::<SYSTEM_CPU_SET_INFORMATION>() });
    // SAFETY: the union has this one member, of plain numbers.
    let sets: Vec<_> = sets.iter().map(|set| unsafe { set.Anonymous.CpuSet }).collect();
    let best = sets.iter().map(|set| set.EfficiencyClass).max()?;
    let all = sets.iter().map(|set| Logical {
        core: format!("{} {}", set.Group, set.CoreIndex),
        is_efficient: set.EfficiencyClass < best,
    });
    count(&all.collect::<Vec<_>>())
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple", windows)))]
fn performance_cores() -> Option<usize> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(allowed: &str, atoms: &str, paired: usize, capacities: &[usize]) -> Option<usize> {
        let read = |file: &str| {
            let Some((cpu, what)) = file.strip_prefix("system/cpu/cpu").and_then(|rest| rest.split_once('/'))
            else {
                return Some(format!("{atoms}\n"));
            };
            let cpu: usize = cpu.parse().unwrap();
            match what {
                "cpu_capacity" => capacities.get(cpu).map(|capacity| format!("{capacity}\n")),
                _ if cpu < paired => Some(format!("{}-{}\n", cpu & !1, cpu | 1)),
                _ => Some(format!("{cpu}\n")),
            }
        };
        count(&from_sysfs(allowed, read)?)
    }

    #[test]
    fn only_performance_cores_count_and_each_only_once() {
        // A Core i9-13900K has 8 performance cores of two threads, and 16 efficiency cores.
        assert_eq!(counted("\t0-31", "16-31", 16, &[]), Some(8));
        assert_eq!(counted("0-3,8,20-31", "16-31", 16, &[]), Some(3));
        assert_eq!(counted("16-31", "16-31", 16, &[]), None);
        // An RK3588 has four Cortex-A55 and four A76.
        assert_eq!(counted("0-7", "", 0, &[414, 414, 414, 414, 1024, 1024, 1024, 1024]), Some(4));
        assert_eq!(counted("0-63", "", 64, &[]), Some(32));
    }
}
