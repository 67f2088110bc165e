//! Exit statuses, and the reports that go with them.

use std::fs;
use std::process::Stdio;

use super::{doctor, failed, kernels, variants};
use crate::rig::Rig;
use crate::support::{Home, eventually, read_json, run, skip, skip_for_want_of_a_gpu};

#[test]
fn every_variant_that_the_adapter_supports_passes() {
    let home = Home::new();
    let junit = home.0.path().join("doctor.xml");
    let (code, report) = doctor(&mut home.keel(), &format!("--device 0,cpu --junit {}", junit.display()));
    if report["adapters"][0].is_null() {
        return skip_for_want_of_a_gpu();
    }
    assert_eq!((code, failed(&report)), (0, Vec::new()));
    assert!(
        kernels(&report).iter().all(|kernel| kernel["outcome"] == "passed" || kernel["needs"][0].is_string())
    );
    let class = format!("<testcase classname={}", report["adapters"][0]["id"]);
    assert_eq!(fs::read_to_string(junit).unwrap().matches(&class).count(), kernels(&report).len() + 1);
    assert!(
        report["would_use"].as_str().unwrap().starts_with(report["adapters"][0]["name"].as_str().unwrap())
    );
}

#[test]
fn one_fault_at_any_moment_is_flaky() {
    let Some(rig) = Rig::new() else { return };
    let arguments = "--device 0 --kernel rotate";
    assert_eq!(doctor(&mut rig.keel("gpu"), arguments).0, 0);
    let faults = [
        ("crash", "died"),
        ("hang", "did not answer"),
        ("lost", "lost"),
        ("drop", "not run"),
        ("partial", ""),
    ];
    // In a dispatch that is tried alone, in whole steps, and in their timing.
    for ((fault, cause), skip) in faults.into_iter().flat_map(|fault| [1, 6, 10].map(|skip| (fault, skip))) {
        rig.arm(&format!("{fault} {skip} 1"));
        let (code, report) = doctor(
            rig.keel("gpu").env("KEEL_GPU_TIMEOUT", if fault == "hang" { "3" } else { "30" }),
            arguments,
        );
        let kernel = &kernels(&report)[0];
        assert!(rig.has_struck() && code == 1 && kernel["outcome"] == "flaky", "{fault} {skip}: {kernel}");
        assert!(
            kernel["cause"].to_string().contains(cause) && kernel["reproduction"].is_string(),
            "{fault} {skip}: {kernel}"
        );
    }
}

#[test]
fn a_device_that_runs_nothing_is_not_blamed_on_each_kernel() {
    let Some(rig) = Rig::new() else { return };
    rig.arm("lost");
    let (code, report) = doctor(&mut rig.keel("0,cpu"), "");
    let tried = failed(&report).into_iter().filter(|kernel| kernel["outcome"] != "not_run");
    assert_eq!((code, variants(tried), &report["would_use"]), (1, vec!["receipt"], &"the CPU".into()));
    assert!(report["adapters"][0]["failures"][0].to_string().contains("lost"));
}

#[test]
fn a_run_that_tests_nothing_fails_and_says_why() {
    let home = Home::new();
    let junit = home.0.path().join("doctor.xml");
    let driver = home.0.path().join("driver.json");
    fs::write(
        &driver,
        r#"{"file_format_version": "1.0.0", "ICD": {"library_path": "./absent.so", "api_version": "1.3.0"}}"#,
    )
    .unwrap();
    let mut cases =
        vec![("vulcan", "auto", r#"WGPU_BACKEND has "vulcan""#), ("vulkan", "cpu", "only the CPU")];
    cases.extend(Rig::new().map(|_| ("vulkan", "auto", "absent.so")));
    for (backend, device, cause) in cases {
        let mut keel = home.keel();
        keel.env("WGPU_BACKEND", backend).env("VK_DRIVER_FILES", &driver).env("VK_ICD_FILENAMES", &driver);
        let ran = run(keel.args(["doctor", "--device", device, "--junit"]).arg(&junit));
        assert!(ran.code == Some(1) && ran.errors.contains(cause), "{}", ran.errors);
        assert!(fs::read_to_string(&junit).unwrap().contains(r#"<failure message="no adapter was tested"#));
    }
    if Rig::new().is_some() {
        assert_eq!(doctor(&mut home.keel(), "--device 0,absent --kernel receipt").0, 1);
        assert_eq!(doctor(home.keel().env("KEEL_DISABLE", "f16"), "--device 0 --kernel matmul_f16").0, 1);
    }
}

#[test]
fn two_adapters_of_one_name_get_names_of_their_own_without_versions() {
    let (Some(rig), Ok(driver)) = (Rig::new(), std::env::var("VK_DRIVER_FILES")) else {
        return skip("VK_DRIVER_FILES names no driver to load twice");
    };
    // The loader takes one library only once.
    let mut manifest = read_json(driver.as_ref());
    let [library, twin] = ["twin.so", "twin.json"].map(|name| rig.home.0.path().join(name));
    if fs::copy(manifest["ICD"]["library_path"].as_str().unwrap(), &library).is_err() {
        return skip("the driver's library is not named by its path");
    }
    let folder = std::path::Path::new(manifest["ICD"]["library_path"].as_str().unwrap()).with_file_name("");
    manifest["ICD"]["library_path"] = library.to_str().into();
    fs::write(&twin, manifest.to_string()).unwrap();
    let mut keel = rig.keel("gpu");
    keel.env("LD_LIBRARY_PATH", folder);
    let (_, report) =
        doctor(keel.env("VK_DRIVER_FILES", format!("{driver}:{}", twin.display())), "--kernel receipt");
    let [first, second] = [0, 1].map(|number| report["adapters"][number]["id"].as_str().unwrap());
    assert!(second == format!("{first} #2") && !first.contains("LLVM"), "{first}, {second}");
}

#[cfg(unix)]
#[test]
fn results_are_written_as_they_come() {
    let Some(rig) = Rig::new() else { return };
    let junit = rig.home.0.path().join("doctor.xml");
    let saved = || fs::read_to_string(&junit).unwrap_or_default();
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let _ = fs::remove_file(&junit);
        rig.arm("hang 12");
        let mut keel = rig.keel("0");
        let child = keel
            .args(["doctor", "--json", "--junit"])
            .arg(&junit)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("a result is saved", || saved().contains(r#"value="passed""#));
        // SAFETY: it takes no pointer, and the child has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        let output = child.wait_with_output().unwrap();
        assert!(
            !output.status.success() && saved().contains("<error") && saved().ends_with("</testsuites>\n")
        );
        if signal == libc::SIGTERM {
            let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            assert!(kernels(&report)[0]["outcome"] == "passed" && report["is_finished"] == false);
        }
    }
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_any_test() {
    let Some(rig) = Rig::new() else { return };
    for flag in ["--junit", "--json"] {
        run(rig.keel("gpu").args(["doctor", flag, "absent/report"]))
            .failed_with("cannot write absent/report");
    }
    assert_eq!(rig.log(), [""; 0]);
}

#[test]
fn bench_gives_no_figure_under_a_false_name() {
    let Some(rig) = Rig::new() else { return };
    let bench = |settings: &[(&str, &str)], mode: &str| {
        let arguments = format!("bench llama.gguf --prefill 40 --decode 20 --runs 1 {mode}");
        run(rig.keel("gpu").envs(settings.iter().copied()).args(arguments.split_whitespace()))
    };
    // With no verdicts yet, this strikes a probe.
    rig.arm("lost 2 1");
    bench(&[], "").failed_with("the device failed");
    rig.arm("");
    bench(&[("KEEL_KERNELS", "matvec_split")], "").succeeded();
    rig.arm("lost 15 1");
    bench(&[], "").failed_with("the device failed");
    rig.arm("");
    for mode in ["", "--profile", "--accuracy"] {
        bench(&[("KEEL_KERNELS", "matmul_f16"), ("KEEL_DISABLE", "f16")], mode).failed_with("cannot run");
    }
    rig.arm("miscompile:Sin:Cos");
    assert_eq!(bench(&[], "--accuracy").code, Some(1));
}

#[test]
fn stress_finds_a_word_of_memory_that_changes_and_nothing_on_a_sound_driver() {
    let Some(rig) = Rig::new() else { return };
    let stress = || {
        doctor(
            rig.keel("0").env("KEEL_GPU_MEMORY", "300MiB").env("KEEL_KERNELS", "matmul_registers"),
            "--stress 3s --seed 1 --kernel rotate,pick",
        )
    };
    let (code, report) = stress();
    let found = &report["adapters"][0]["stress"];
    assert!(code == 0 && found["filled_bytes"] == 128 << 20 && found["errors_per_hour"] == 0.0, "{found}");
    assert!(
        ["problems", "checked_bytes", "speed"].iter().all(|name| found["total"][name].as_f64() > Some(0.0)),
        "{found}"
    );
    rig.arm("rot 8 1");
    let (code, report) = stress();
    let adapter = &report["adapters"][0];
    assert!(code == 1 && adapter["stress"]["total"]["errors"] == 1, "{adapter}");
    let failure = adapter["failures"][0].as_str().unwrap();
    assert!(failure.contains("at byte 33554432") && failure.contains("0xdeadbeef was read"), "{failure}");
}
