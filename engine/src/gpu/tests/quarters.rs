//! The variants for 16 x 16 matrices, on an adapter that has only 8 x 8. Each matrix is rewritten as its four quarters.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use keel_shaders::CacheFormat::F16;
use keel_shaders::{Capabilities, Kernel, Variant};

use super::{SEEDS, cases, contexts};
use crate::format::Format;
use crate::gpu::probe::Sketch;
use crate::gpu::requirements::Detail;
use crate::gpu::trial::{Site, Trial, Visitor, rehearse};
use crate::gpu::{Context, Requirement};
use crate::testing::skip;

/// Quarters are in the order of rows.
const ARITHMETIC: &str = "
fn multiply_add_quarters(a: Left, b: Right, c: Sums) -> Sums {
    return Sums(
        coopMultiplyAdd(a[1], b[2], coopMultiplyAdd(a[0], b[0], c[0])),
        coopMultiplyAdd(a[1], b[3], coopMultiplyAdd(a[0], b[1], c[1])),
        coopMultiplyAdd(a[3], b[2], coopMultiplyAdd(a[2], b[0], c[2])),
        coopMultiplyAdd(a[3], b[3], coopMultiplyAdd(a[2], b[1], c[3])),
    );
}

fn add_quarters(a: Sums, b: Sums) -> Sums {
    return Sums(a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]);
}
";

fn in_quarters(wgsl: &str) -> String {
    let mut functions = BTreeSet::from([ARITHMETIC.to_string()]);
    let rewrite = |line: &str| {
        if let Some((alias, parameters)) = line.split_once(" = coop_mat16x16") {
            let quarter = format!("{}Quarter", alias.trim_start_matches("alias "));
            return format!("alias {quarter} = coop_mat8x8{parameters} {alias} = array<{quarter}, 4>;");
        }
        let line =
            match line.split_once(" + coopLoad").and_then(|(sum, load)| Some((sum.split_once(" = ")?, load)))
            {
                Some(((target, addend), load)) => {
                    format!("{target} = add_quarters({addend}, coopLoad{});", load.trim_end_matches(';'))
                }
                None => line.replace("coopMultiplyAdd(", "multiply_add_quarters("),
            };
        let Some((line, function)) = through_a_function(&line) else { return line };
        functions.insert(function);
        line
    };
    let lines: Vec<String> = wgsl.lines().map(rewrite).collect();
    lines.into_iter().chain(functions).collect::<Vec<_>>().join("\n")
}

/// A line's load or store as a call, and the function that it calls. No function can take a pointer to these arrays.
fn through_a_function(line: &str) -> Option<(String, String)> {
    let (before, call) = line.split_at(line.find("coopLoad").or(line.find("coopStore"))?);
    let (callee, arguments) = call.split_once('(')?;
    let (matrix, pointer) = arguments.split_once('&')?;
    let (array, rest) = pointer.split_once('[')?;
    let (index, after) = rest.rsplit_once(']')?;
    let (operation, role) = callee.trim_end_matches('>').split_once('<').unwrap_or((callee, "Sums"));
    let along = if array == "tile" { "8u / CELL" } else { "8u" };
    let steps = if operation.ends_with('T') { ["8u * stride", along] } else { [along, "8u * stride"] };
    let [down, across] = steps;
    let start = |quarter: u32| format!("at + {}u * {down} + {}u * {across}", quarter / 2, quarter % 2);
    let load = |quarter| format!("{operation}<{role}Quarter>(&{array}[{}], stride)", start(quarter));
    // naga fails on a store whose operands are worked out in the call itself.
    let store = |quarter| {
        let operands = format!("let sum = sums[{quarter}]; let start = {};", start(quarter));
        format!("{{ {operands} {operation}(sum, &{array}[start], stride); }}")
    };
    let name = format!("{operation}_{role}_{array}");
    let function = if matrix.is_empty() {
        let loads = [0, 1, 2, 3].map(load).join(", ");
        format!("fn {name}(at: u32, stride: u32) -> {role} {{ return {role}({loads}); }}")
    } else {
        format!("fn {name}(sums: Sums, at: u32, stride: u32) {{ {} }}", [0, 1, 2, 3].map(store).concat())
    };
    Some((format!("{before}{name}({matrix}{index}{after}"), function))
}

struct Quartered<'a> {
    context: &'a Context,
    variant: &'static Variant,
    /// Of each trial: its largest difference, as a fraction of the tolerance.
    strains: Vec<f64>,
}

impl Visitor for Quartered<'_> {
    fn wants(&self, site: Site) -> bool {
        site.variant == self.variant
    }

    async fn visit(&mut self, _: Site, Trial { mut invocation, outputs }: Trial) -> ControlFlow<()> {
        invocation.wgsl = in_quarters(&invocation.wgsl);
        let written = invocation.run(self.context).await.unwrap();
        let pairs = outputs.iter().flat_map(|output| output.elements.iter().zip(output.actual(&written)));
        self.strains.push(pairs.map(|(element, actual)| element.strain(actual)).fold(0.0, f64::max));
        ControlFlow::Continue(())
    }
}

fn check(needs: impl IntoIterator<Item = Requirement>) {
    let cases: Vec<_> = cases(needs).filter(|(_, it)| it.needs.contains(Capabilities::MATRIX_16)).collect();
    for (adapter, context) in contexts(&wgpu::Limits::default()) {
        if !adapter.advertised.contains(Capabilities::MATRIX_8) {
            skip(&format!("{} has no 8x8 matrices", adapter.label()));
            continue;
        }
        for &(requirement, variant) in &cases {
            let mut visitor = Quartered { context: &context, variant, strains: Vec::new() };
            for sketch in SEEDS.map(|seed| Sketch::to_check(requirement, seed)) {
                context.block_on(rehearse(&sketch, variant, adapter.profile(), &mut visitor)).unwrap();
            }
            let Quartered { strains, .. } = visitor;
            let is_right = !strains.is_empty() && strains.iter().all(|strain| *strain <= 1.0);
            assert!(is_right, "{}: {strains:?}", requirement.label(variant.name));
        }
    }
}

#[test]
fn attention_on_large_matrices_matches_the_cpu() {
    let detail = Detail::Heads { size: 80, together: 2, cache: F16, biased: true };
    check([Requirement { kernel: Kernel::Flash, detail }]);
}

#[test]
#[ignore = "takes most of a minute to compile on a software adapter"]
fn products_on_large_matrices_match_the_cpu() {
    check([Kernel::MatFew, Kernel::MatMul].map(|kernel| Requirement::weights(kernel, Format::Q4K)));
}
