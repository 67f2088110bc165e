//! wgpu's errors, as faults.

use keel_core::{Fault, FaultKind};

/// Keeps the errors of `work`, which runs on this thread, from the device's own handler.
pub(super) fn watch<T>(device: &wgpu::Device, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    // Tuples are not used, because scopes must be dropped last first.
    let invalid = device.push_error_scope(Validation);
    let internal = device.push_error_scope(Internal);
    let exhausted = device.push_error_scope(OutOfMemory);
    let result = work();
    let errors = [exhausted, internal, invalid].map(|scope| pollster::block_on(scope.pop()));
    errors.into_iter().flatten().next().map_or(result, |error| Err(fault_of(&error)))
}

pub(super) fn fault_of(error: &wgpu::Error) -> Fault {
    match error {
        wgpu::Error::OutOfMemory { .. } => Fault::new(FaultKind::OutOfMemory, "the device is out of memory"),
        _ => driver(on_one_line(&error.to_string())),
    }
}

/// Without FXC's warnings, of which dozens come before its error.
fn on_one_line(message: &str) -> String {
    let lines = message.lines().filter(|line| !line.contains("): warning X"));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

pub(super) fn driver(detail: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Driver, detail)
}

#[cfg(test)]
mod tests {
    #[test]
    fn fxcs_error_is_not_buried_in_its_warnings() {
        let message = "Caused by:\n  a(7,5-15): warning X3557: loop only executes once\na(9,1): error X4505: too many\n";
        assert_eq!(super::on_one_line(message), "Caused by: a(9,1): error X4505: too many");
    }
}
