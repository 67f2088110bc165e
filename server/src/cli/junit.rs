//! The doctor's report as JUnit XML: a suite for each adapter, and a case for each kernel variant.

use keel_engine::doctor::{KernelReport, Outcome, Report};

pub(super) fn xml(report: &Report) -> String {
    let mut suites = String::new();
    for adapter in &report.adapters {
        let cases: Vec<_> = adapter.kernels.iter().map(kernel_case).collect();
        suites += &suite(&format!("{} on {}", adapter.name, adapter.backend), &cases);
    }
    if !report.failures.is_empty() {
        let case = |failure: &String| ("listing adapters".into(), Some(("failure", failure.clone())));
        suites += &suite("backends", &report.failures.iter().map(case).collect::<Vec<_>>());
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"keel doctor\">\n{suites}</testsuites>\n"
    )
}

/// A name and, unless it passed, the element and message that say why not.
type Case = (String, Option<(&'static str, String)>);

fn kernel_case(kernel: &KernelReport) -> Case {
    let verdict = match kernel.outcome {
        Outcome::Passed => None,
        Outcome::Unsupported => Some(("skipped", format!("needs {}", kernel.needs.join(", ")))),
        _ => Some(("failure", kernel.cause.clone().unwrap_or_default())),
    };
    (format!("{} {}", kernel.variant, kernel.compiled_for).trim().into(), verdict)
}

fn suite(name: &str, cases: &[Case]) -> String {
    let count = |wanted| {
        cases.iter().filter(|(_, verdict)| matches!(verdict, Some((found, _)) if *found == wanted)).count()
    };
    let name = escaped(name);
    let tests = cases.len();
    let failures = count("failure");
    let skipped = count("skipped");
    let mut xml = format!(
        "  <testsuite name=\"{name}\" tests=\"{tests}\" failures=\"{failures}\" skipped=\"{skipped}\">\n"
    );
    for (case, verdict) in cases {
        let inner =
            verdict.as_ref().map(|(element, why)| format!("<{element} message=\"{}\"/>", escaped(why)));
        let case = escaped(case);
        let inner = inner.unwrap_or_default();
        xml += &format!("    <testcase classname=\"{name}\" name=\"{case}\">{inner}</testcase>\n");
    }
    xml + "  </testsuite>\n"
}

/// XML cannot hold most control characters at all.
fn escaped(text: &str) -> String {
    text.replace(char::is_control, " ").replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}
