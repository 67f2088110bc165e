//! The doctor's report as JSON, which also serves as a baseline.

use serde_json::json;

use super::baseline::FORMAT;
use super::expectations::Assessment;

pub(super) const START: &str = "{\n  \"adapters\"";

pub(super) fn text(assessment: &Assessment<'_>) -> String {
    let mut json = json!(assessment.report);
    for (at, adapter) in assessment.report.adapters.iter().enumerate() {
        for (index, kernel) in adapter.kernels.iter().enumerate() {
            json["adapters"][at]["kernels"][index]["is_known"] = assessment.is_known(adapter, kernel).into();
        }
    }
    json["changes"] = json!(assessment.changes);
    json["has_passed"] = assessment.failure().is_none().into();
    json["format"] = FORMAT.into();
    json["keel"] = env!("CARGO_PKG_VERSION").into();
    json["platform"] = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH).into();
    format!("{json:#}\n")
}
