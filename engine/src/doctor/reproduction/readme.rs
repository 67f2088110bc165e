//! A reproduction's first page, for someone who has never heard of Keel.

use std::fmt::Write;

use keel_shaders::Capabilities;

use super::manifest::{Manifest, Origin};
use crate::doctor::attempt::{Attempt, Comparison};
use crate::gpu::Access;

const EXAMPLES: usize = 10;

/// `translated` is the extension of the file that naga wrote, or why there is none.
pub(super) fn readme(manifest: &Manifest, translated: Result<&str, String>, attempt: &Attempt) -> String {
    let Manifest {
        keel,
        platform,
        adapter,
        driver,
        variant,
        compiled_for,
        failure,
        workgroups: [across, down, deep],
        ..
    } = manifest;
    let Origin { seed, problem, needs } = &manifest.origin;
    let needs = match needs.iter().filter_map(feature).collect::<Vec<_>>().join("; ") {
        none if none.is_empty() => "no optional feature".into(),
        features => features,
    };
    let kernel = format!("{variant} {compiled_for}");
    let seed = seed.map_or("none: the inputs are a model's own".into(), |seed| seed.to_string());
    let facts = [
        ("Device", adapter.as_str()),
        ("Driver", driver),
        ("System", platform),
        ("Kernel", &format!("{}, of Keel {keel}", kernel.trim())),
        ("Failure", failure),
        ("Problem", problem),
        ("Seed", &seed),
        ("Needs", &needs),
        ("Dispatch", &format!("{across} x {down} x {deep} workgroups of the entry point `main`")),
    ];
    let mut text = String::from(
        "# A compute shader fails\n\n\
         This folder holds one compute dispatch from Keel, a program that runs language models through wgpu. It has the \
         shader, every byte of its inputs, and the results that a CPU gives for them.\n\n```text\n",
    );
    for (label, fact) in facts {
        let _ = writeln!(text, "{label:9} {}", fact.replace(char::is_control, " "));
    }
    text += "```\n\n";
    text += &differences(attempt);
    text += "## Running it\n\n```sh\nkeel doctor --replay THIS_FOLDER\n```\n\n\
             It exits with 1 if the failure is there, and with 0 if not. `--device` chooses an adapter, and `--repeat 1000` looks \
             for a failure that comes and goes. `kernel.wgsl` may be edited to narrow it down: it is translated again, and the \
             translation here is not read.\n\n\
             Without Keel: make a buffer from each file below, bind them all in one set, dispatch once, and compare with \
             `values.csv`.\n\n## Files\n\n| File | What it is |\n|---|---|\n| `kernel.wgsl` | The shader's source |\n";
    text += &match translated {
        Ok("spv") => "| `kernel.spv` | The SPIR-V that naga makes of it for the driver. `spirv-val` may report \
                      VUID-StandaloneSpirv-None-10684: naga gives layouts to types that need none, in every wgpu program. |\n".into(),
        Ok(extension) => format!(
            "| `kernel.{extension}` | What naga makes of it for this API. The driver's copy may differ in its language version and slots. |\n"
        ),
        Err(error) => format!("| | naga could not translate it: {} |\n", error.replace(['|', '\n'], " ")),
    };
    let mut slots = 0..;
    for buffer in &manifest.buffers {
        let kind = match buffer.access {
            Access::Uniform => "A uniform buffer",
            Access::Read => "A read-only storage buffer",
            Access::Write => "A storage buffer before the dispatch",
        };
        let places: Vec<_> = buffer
            .bindings
            .iter()
            .zip(&mut slots)
            .map(|(binding, slot)| format!("{binding} in the source and {slot} in its translation"))
            .collect();
        let _ = writeln!(text, "| `{}` | {kind}, at binding {} |", buffer.file(), places.join("; also at "));
    }
    text + "| `values.csv` | Each number that is checked afterwards: expected, how far off it may be, and actual |\n\
            | `reproduction.json` | All this for programs, with the binding and type of each output |\n\n\
            Numbers are little-endian. An index counts numbers of its output's type from the start of its buffer. An output \
            with `is_set` may be in any order, and is compared after sorting.\n"
}

/// In Vulkan's words, which those of the other APIs resemble.
fn feature(need: Capabilities) -> Option<&'static str> {
    let features = [
        (Capabilities::SUBGROUPS, "subgroup operations, at the driver's own size"),
        (Capabilities::F16, "shaderFloat16 and 16-bit storage"),
        (Capabilities::DOT, "shaderIntegerDotProduct"),
        (Capabilities::MATRIX_8, "cooperativeMatrix, 8x8x8 from f16 to f32, and vulkanMemoryModel"),
        (Capabilities::MATRIX_16, "cooperativeMatrix, 16x16x16 from f16 to f32, and vulkanMemoryModel"),
    ];
    features.into_iter().find(|(known, _)| *known == need).map(|(_, words)| words)
}

fn differences(attempt: &Attempt) -> String {
    let differing = || attempt.comparisons().filter(Comparison::differs);
    let (count, all) = (differing().count(), attempt.comparisons().count());
    match &attempt.written {
        Err(_) => return String::new(),
        Ok(_) if count == 0 => {
            return "The failure came in a run of several dispatches. This one, which is its kernel's, passed alone.\n\n".into();
        }
        Ok(_) => {}
    }
    let mut text = format!(
        "## Where it differs\n\n{count} of {all} numbers are beyond their tolerance. These are the first:\n\n\
         | Output | Binding | Index | Expected | Actual | Tolerance |\n|---|---|---|---|---|---|\n"
    );
    for Comparison { output, element, actual } in differing().take(EXAMPLES) {
        let [expected, actual] =
            [element.expected, actual.unwrap_or_default()].map(|value| output.number.text(value));
        let (name, place) =
            (output.name.replace(|letter: char| !letter.is_alphanumeric(), " "), output.place(element));
        let _ = writeln!(
            text,
            "| {name} | {} | {place} | {expected} | {actual} | {:.1e} |",
            output.binding, element.tolerance
        );
    }
    text + "\n"
}
