//! Opens an adapter with as many of its capabilities as it will really grant.

use keel_core::{Fault, FaultKind};
use keel_shaders::Capabilities;

use super::link::Link;
use super::protocol::{Call, Target};

/// What opened, and if that is less than was wanted, why.
pub(crate) async fn open(link: &mut Link, wanted: Target) -> Result<(Target, Option<Fault>), Fault> {
    let all = wanted.capabilities;
    let fault = match link.call_twice("opening the device", || Call::Open(wanted.clone())).await {
        Ok(_) => return Ok((wanted, None)),
        Err(fault) if matches!(fault.kind, FaultKind::Timeout | FaultKind::OutOfMemory) => return Err(fault),
        Err(fault) => fault,
    };
    let one_fewer = Capabilities::LADDER.into_iter().map(|(_, rung)| all - rung);
    for capabilities in one_fewer.chain([Capabilities::empty()]).filter(|fewer| *fewer != all) {
        let target = Target { capabilities, ..wanted.clone() };
        if link.call(Call::Open(target.clone())).await.is_ok() {
            let lost = (all - capabilities).names().join(", ");
            let refusal = Fault::new(FaultKind::Rejected, format!("{lost} cannot be turned on: {fault}"));
            return Ok((target, Some(refusal)));
        }
    }
    Err(fault)
}
