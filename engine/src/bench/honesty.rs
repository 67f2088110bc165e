//! Refuses figures that would stand under a false name.

use crate::device::Policy;
use crate::error::{Error, Result};
use crate::{DeviceStatus, LoadOptions};

/// Fails if the device has had a fault, or if any kernel that `KEEL_KERNELS` names gave way to another.
pub fn require_sound_run(options: &LoadOptions, status: &DeviceStatus) -> Result<()> {
    if let Some(fault) = &status.last_fault {
        return Err(Error::Invalid(format!(
            "the device failed, so there is no figure: {fault}; run `keel doctor`"
        )));
    }
    for pinned in Policy::new(&options.device)?.pinned {
        let is_it = |label: &String| label.split(' ').any(|word| word == pinned.name);
        let is_in_use = status.kernels.iter().any(is_it) || (status.is_gpu && !pinned.has_rivals());
        if !is_in_use || status.dropped_kernels.iter().any(is_it) {
            let causes = match status.fallbacks.join("; ") {
                none if none.is_empty() && !status.is_gpu => "the CPU runs no kernels".into(),
                none if none.is_empty() => {
                    "the model does not need it, or another that is named is faster".into()
                }
                causes => causes,
            };
            let name = pinned.name;
            return Err(Error::Invalid(format!(
                "{name} is not in use on {status}, so there is no figure for it: {causes}"
            )));
        }
    }
    Ok(())
}
