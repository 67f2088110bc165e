//! The doctor's report as JUnit XML: a suite for each adapter, and one for the run itself.
//!
//! Names hold no version and no result, so that a case keeps its history.

use keel_engine::doctor::{AdapterReport, KernelReport, Outcome};

use super::expectations::Assessment;
use super::known::DEVICE;

pub(super) const START: &str =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"keel doctor\">";

type Properties = Vec<(&'static str, Option<String>)>;

#[derive(Default)]
struct Case {
    name: String,
    seconds: f64,
    /// Unless it passed, the element and the message that say why not.
    verdict: Option<(&'static str, String)>,
    properties: Properties,
}

impl Case {
    fn failing_for(name: &str, failures: &[String], is_known: bool) -> Self {
        let verdict = (!failures.is_empty()).then(|| failure(failures.join("; "), is_known));
        Self { name: name.into(), verdict, ..Self::default() }
    }
}

fn failure(message: String, is_known: bool) -> (&'static str, String) {
    if is_known { ("skipped", format!("a known failure: {message}")) } else { ("failure", message) }
}

pub(super) fn xml(assessment: &Assessment<'_>) -> String {
    let report = assessment.report;
    let mut run = vec![Case::failing_for("adapters", &report.failures, false)];
    let cut_short = (!report.is_finished).then(|| ("error", "the run was cut short".into()));
    run.push(Case { name: "finished".into(), verdict: cut_short, ..Case::default() });
    if assessment.expectations.baseline.is_some() && report.is_finished {
        let worse = assessment.changes.iter().filter(|change| change.kind.fails());
        let worse: Vec<_> = worse.map(|change| format!("{}: {change}", change.adapter)).collect();
        run.push(Case::failing_for("baseline", &worse, false));
    }
    let platform = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH);
    let properties = vec![("keel", Some(env!("CARGO_PKG_VERSION").into())), ("platform", Some(platform))];
    let adapters: String =
        report.adapters.iter().map(|adapter| adapter_suite(assessment, adapter, &properties)).collect();
    let run = suite("run", &properties, &run);
    format!("{START}\n{adapters}{run}</testsuites>\n")
}

fn adapter_suite(assessment: &Assessment<'_>, adapter: &AdapterReport, shared: &Properties) -> String {
    let stress = adapter.stress.as_ref();
    let properties = vec![
        ("adapter", Some(adapter.name.clone())),
        ("driver", Some(adapter.driver.clone())),
        ("capabilities", Some(adapter.capabilities.join(", "))),
        ("seed", stress.map(|stress| stress.seed.to_string())),
        ("errors_per_hour", stress.map(|stress| stress.errors_per_hour.to_string())),
        ("drift", stress.and_then(|stress| stress.drift).map(|drift| drift.to_string())),
    ];
    let kernels =
        adapter.kernels.iter().map(|kernel| kernel_case(kernel, assessment.is_known(adapter, kernel)));
    let device = Case::failing_for(DEVICE, &adapter.failures, assessment.is_device_known(adapter));
    suite(&adapter.id, &[shared.clone(), properties].concat(), &kernels.chain([device]).collect::<Vec<_>>())
}

fn kernel_case(kernel: &KernelReport, is_known: bool) -> Case {
    let verdict = match (kernel.outcome, kernel.cause.clone()) {
        (Outcome::Passed, _) => None,
        (Outcome::Unsupported, cause) => {
            Some(("skipped", cause.unwrap_or(format!("needs {}", kernel.needs.join(", ")))))
        }
        (Outcome::NotRun, cause) => Some(("error", cause.unwrap_or("the run did not get this far".into()))),
        (outcome, cause) => Some(failure(format!("{outcome}: {}", cause.unwrap_or_default()), is_known)),
    };
    let properties = vec![
        ("outcome", Some(kernel.outcome.to_string())),
        ("error", kernel.error.map(|error| format!("{error:e}"))),
        ("error_budget", Some(format!("{:e}", kernel.error_budget))),
        ("speed", kernel.speed.map(|speed| speed.to_string())),
        ("spread", kernel.spread.map(|spread| spread.to_string())),
        ("reproduction", kernel.reproduction.as_ref().map(|folder| folder.display().to_string())),
    ];
    Case { name: kernel.name(), seconds: kernel.seconds, verdict, properties }
}

fn suite(name: &str, properties: &Properties, cases: &[Case]) -> String {
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(|wanted| {
        cases.iter().filter(|case| case.verdict.as_ref().is_some_and(|(found, _)| *found == wanted)).count()
    });
    let (name, tests, seconds) =
        (escaped(name), cases.len(), cases.iter().map(|case| case.seconds).sum::<f64>());
    let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#);
    let mut xml =
        format!("  <testsuite name=\"{name}\" {counts} time=\"{seconds:.3}\">\n    {}\n", listed(properties));
    for Case { name: case, seconds, verdict, properties } in cases {
        let verdict =
            verdict.as_ref().map(|(element, why)| format!("<{element} message=\"{}\"/>", escaped(why)));
        let (case, inner) = (escaped(case), listed(properties) + &verdict.unwrap_or_default());
        xml += &format!(
            "    <testcase classname=\"{name}\" name=\"{case}\" time=\"{seconds:.3}\">{inner}</testcase>\n"
        );
    }
    xml + "  </testsuite>\n"
}

fn listed(properties: &Properties) -> String {
    let each = properties.iter().filter_map(|(name, value)| {
        Some(format!(r#"<property name="{name}" value="{}"/>"#, escaped(value.as_ref()?)))
    });
    if properties.is_empty() {
        String::new()
    } else {
        format!("<properties>{}</properties>", each.collect::<String>())
    }
}

/// XML cannot hold most control characters at all.
fn escaped(text: &str) -> String {
    text.replace(char::is_control, " ").replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}
