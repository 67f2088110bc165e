//! Opens an adapter with as many of its capabilities as it will really grant.

use keel_core::{Fault, FaultKind};
use keel_shaders::Capabilities;

use super::link::Link;
use super::protocol::{Call, Target};

/// What opened, and if that is less than was wanted, why.
pub(crate) fn open(link: &mut Link, wanted: Target) -> Result<(Target, Option<Fault>), Fault> {
    let all = wanted.capabilities;
    let fault = match link.call_twice("opening the device", || Call::Open(wanted.clone())) {
        Ok(_) => return Ok((wanted, None)),
        Err(fault) if matches!(fault.kind, FaultKind::Timeout | FaultKind::OutOfMemory) => return Err(fault),
        Err(fault) => fault,
    };
    let mut attempt = |capabilities: Capabilities| {
        let target = Target { capabilities, ..wanted.clone() };
        link.call(Call::Open(target.clone())).map(|_| target)
    };
    let one_fewer = Capabilities::LADDER.into_iter().map(|(_, rung)| all - rung);
    let mut lesser = one_fewer.chain([Capabilities::empty()]).filter(|fewer| *fewer != all);
    let target = lesser.find_map(|fewer| attempt(fewer).ok()).ok_or_else(|| fault.clone())?;
    let lost = (all - target.capabilities).names().join(", ");
    Ok((target, Some(Fault::new(FaultKind::Rejected, format!("{lost} cannot be turned on: {fault}")))))
}
