//! Comparing a run with an earlier one, and with a list of known failures.

use std::fs;

use serde_json::Value;

use super::{doctor, kernels};
use crate::rig::Rig;
use crate::support::run;

fn changes(report: &Value) -> Vec<String> {
    let text = |change: &Value| {
        format!("{} {}", change["kind"].as_str().unwrap(), change["detail"].as_str().unwrap())
    };
    report["changes"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn only_what_is_worse_than_the_baseline_fails() {
    let Some(rig) = Rig::new() else { return };
    let path = rig.home.0.path().join("baseline.json");
    let cases = "--correctness-only --kernel rotate,head_norm_narrow,matvec_subgroups";
    let compare = |disabled| {
        doctor(rig.keel("0").env("KEEL_DISABLE", disabled), &format!("{cases} --baseline {}", path.display()))
    };
    rig.arm("miscompile:Sin:Cos");
    assert_eq!(
        run(rig.keel("0").arg("doctor").args(cases.split(' ')).arg("--json").arg(&path)).code,
        Some(1)
    );
    let (code, report) = compare("");
    assert_eq!((code, changes(&report), &kernels(&report)[1]["is_known"]), (0, vec![], &true.into()));

    rig.arm("miscompile:InverseSqrt:Sqrt");
    let (code, report) = compare("subgroups");
    let expected = [
        "new_failure head_norm_narrow",
        "lost the kernels matvec_subgroups Q8_0, matvec_subgroups Q4_K",
        "fixed rotate",
    ];
    assert_eq!((code, changes(&report)), (1, expected.map(String::from).into()));
    rig.arm("");
    assert_eq!([compare("").0, compare("subgroups").0], [0, 1]);
}

/// The baseline's figures are set by hand, so that no time that is measured here decides anything.
#[test]
fn a_slowdown_counts_only_beyond_the_spread() {
    let Some(rig) = Rig::new() else { return };
    let path = rig.home.0.path().join("baseline.json");
    let mut baseline = doctor(&mut rig.keel("0"), "--kernel pool").1;
    for (speed, spread, expected) in [(1e9, 0.0, 1), (1e9, 1e18, 0), (1e-9, 0.0, 0)] {
        baseline["adapters"][0]["kernels"][0]["speed"] = speed.into();
        baseline["adapters"][0]["kernels"][0]["spread"] = spread.into();
        fs::write(&path, baseline.to_string()).unwrap();
        let (code, report) =
            doctor(&mut rig.keel("0"), &format!("--kernel pool --baseline {}", path.display()));
        assert_eq!((code, changes(&report).concat().starts_with("slower pool")), (expected, expected == 1));
    }
}

#[test]
fn a_baseline_is_read_as_users_save_it_and_refused_if_it_is_not_this_adapters() {
    let Some(rig) = Rig::new() else { return };
    let path = rig.home.0.path().join("baseline.json");
    let whole = format!("{:#}", doctor(&mut rig.keel("0"), "--kernel receipt").1);
    let compare = |bytes: &[u8], more: &[&str]| {
        fs::write(&path, bytes).unwrap();
        run(rig.keel("0").args(["doctor", "--kernel", "receipt", "--baseline"]).arg(&path).args(more))
    };
    let utf16: Vec<u8> =
        format!("\u{feff}{whole}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(compare(&utf16, &[]).succeeded().contains("Nothing has changed"));
    let refusals = [
        (whole[..500].to_string(), "is not whole JSON"),
        (r#"{"tests": []}"#.into(), "another program"),
        (whole.replace("\"outcome\"", "\"result\""), "is damaged"),
        (whole.replace("\"is_finished\": true", "\"is_finished\": false"), "cut short"),
        (whole.replace("\"id\": \"", "\"id\": \"Other "), "of the same adapter"),
    ];
    refusals.iter().for_each(|(text, cause)| compare(text.as_bytes(), &[]).failed_with(cause));
    compare(whole.as_bytes(), &["--json", path.to_str().unwrap()]).failed_with("is given twice");
    assert_eq!(fs::read_to_string(&path).unwrap(), whole);
}

#[test]
fn known_failures_pass_until_another_comes() {
    let Some(rig) = Rig::new() else { return };
    let path = rig.home.0.path().join("known.txt");
    let with = |list: &str| {
        fs::write(&path, list).unwrap();
        run(rig.keel("0").args(["doctor", "--kernel", "rotate,rope", "--known-failures"]).arg(&path))
    };
    let both = "\u{feff}# Ticket 12\r\n\r\nrotate  # wrong sin\r\n * on Vulkan: rope 4x128\r\n";
    assert!(with(both).succeeded().contains("fixed: rotate"));
    rig.arm("miscompile:Sin:Cos");
    assert_eq!(
        [both, "rotate", "rotate\nOther card #2: rope", "ro*"].map(|list| with(list).code.unwrap()),
        [0, 1, 1, 0]
    );
    with("rotat").failed_with("is no kernel");
}

#[test]
fn a_baseline_passes_nothing_that_it_does_not_know() {
    let Some(rig) = Rig::new() else { return };
    let path = rig.home.0.path().join("baseline.json");
    let whole = doctor(&mut rig.keel("0"), "--kernel rotate,pool --correctness-only").1;
    let compare = |baseline: &Value, cases: &str| {
        fs::write(&path, baseline.to_string()).unwrap();
        let (code, report) =
            doctor(&mut rig.keel("0"), &format!("--kernel {cases} --baseline {}", path.display()));
        (code, changes(&report).join("; "))
    };
    assert_eq!(compare(&whole, "receipt"), (1, "unrelated 1 case(s) that the baseline lacks".into()));
    let partly =
        "uncompared 1 case(s) that the baseline lacks; uncompared 1 speed(s) that the baseline lacks";
    assert_eq!(compare(&whole, "receipt,pool"), (0, partly.into()));

    // The adapter that is left was the second of two.
    let mut twins = whole.clone();
    let mut second = whole["adapters"][0].clone();
    second["id"] = format!("{} #2", second["id"].as_str().unwrap()).into();
    twins["adapters"][0]["driver"] = "an older one".into();
    twins["adapters"].as_array_mut().unwrap().push(second);
    assert_eq!(compare(&twins, "pool --correctness-only"), (0, String::new()));

    let mut flaky = whole;
    flaky["adapters"][0]["kernels"][0]["outcome"] = "flaky".into();
    rig.arm("miscompile:Sin:Cos");
    assert_eq!(compare(&flaky, "rotate"), (1, "new_failure rotate".into()));
}

#[test]
fn a_refusal_replaces_an_earlier_pass_and_a_dead_device_is_never_known() {
    let Some(rig) = Rig::new() else { return };
    let [junit, list] = ["doctor.xml", "list.txt"].map(|name| rig.home.0.path().join(name));
    let with = |flag: &str, text: &str| {
        fs::write(&list, text).unwrap();
        run(rig.keel("0").args(["doctor", "--kernel", "receipt", flag]).arg(&list).arg("--junit").arg(&junit))
    };
    with("--known-failures", "").succeeded();
    with("--baseline", "[]").failed_with("another program");
    assert!(fs::read_to_string(&junit).unwrap().contains("another program"));
    rig.arm("crash");
    assert_eq!(with("--known-failures", "device\nreceipt").code, Some(1));

    fs::write(&junit, "<?xml version=\"1.0\"?>\n<project/>").unwrap();
    with("--known-failures", "").failed_with("is not a report");
}
