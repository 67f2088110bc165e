//! wgpu's errors, as faults.

use keel_core::{Fault, FaultKind};

/// Keeps this thread's errors from the device's own handler. Scopes must be dropped last first, as these fields are.
pub(super) struct Scopes {
    exhausted: wgpu::ErrorScopeGuard,
    internal: wgpu::ErrorScopeGuard,
    invalid: wgpu::ErrorScopeGuard,
}

impl Scopes {
    pub(super) fn push(device: &wgpu::Device) -> Self {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let [invalid, internal, exhausted] =
            [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
        Self { exhausted, internal, invalid }
    }

    /// They end at once, though the first error may come later.
    pub(super) fn pop(self) -> impl Future<Output = Result<(), Fault>> + Send + use<> {
        let errors = [self.exhausted, self.internal, self.invalid].map(wgpu::ErrorScopeGuard::pop);
        async {
            for error in errors {
                error.await.map_or(Ok(()), |error| Err(fault_of(&error)))?;
            }
            Ok(())
        }
    }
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
