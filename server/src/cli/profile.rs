//! `keel bench --profile` and `--accuracy`, as text.

use keel_engine::tools::{Accuracy, Ceilings, KernelTime, Profile, StepTimes};

pub(super) fn errors(accuracy: &Accuracy) -> String {
    let Accuracy { device, positions, mean_divergence, largest_divergence, agreement } = accuracy;
    format!(
        "device         {device}\nKL divergence  {mean_divergence:.1e} on average, {largest_divergence:.1e} at most\n\
         top token      the same at {:.1}% of {positions} positions\n",
        100.0 * agreement
    )
}

pub(super) fn tables(Profile { prefill, decode }: &Profile) -> String {
    let mut text = table("prefill", prefill) + "\n" + &table("decode", decode);
    if let Some(Ceilings { bytes_per_second, flops_per_second }) = decode.ceilings {
        text += &format!(
            "\nceilings: {:.1} GB/s, {:.1} GFLOP/s in f32\n",
            bytes_per_second / 1e9,
            flops_per_second / 1e9
        );
    }
    if decode.encode_seconds > 0.0 {
        text += &format!("host time to encode: {:.3} ms a token\n", decode.encode_seconds * 1e3);
    }
    text
}

fn table(title: &str, step: &StepTimes) -> String {
    let total = |part: fn(&KernelTime) -> f64| step.kernels.iter().map(part).sum::<f64>();
    let all = KernelTime {
        name: "all".into(),
        dispatches: step.kernels.iter().map(|kernel| kernel.dispatches).sum(),
        seconds: total(|kernel| kernel.seconds),
        bytes: total(|kernel| kernel.bytes),
        flops: total(|kernel| kernel.flops),
    };
    let mut kernels: Vec<_> = step.kernels.iter().collect();
    kernels.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let title = format!("{title}, {} at once", step.tokens);
    let heading =
        format!("{title:32}{:>10}{:>10}{:>7}{:>9}{:>9}\n", "dispatches", "ms", "share", "GB/s", "GFLOP/s");
    let line = |KernelTime { name, dispatches, seconds, bytes, flops }: &KernelTime| {
        let rate =
            |amount: f64| if amount > 0.0 { format!("{:.1}", amount / seconds / 1e9) } else { "-".into() };
        let time = seconds * 1e3;
        let share = 100.0 * seconds / all.seconds;
        format!("{name:32}{dispatches:10}{time:10.3}{share:6.0}%{:>9}{:>9}\n", rate(*bytes), rate(*flops))
    };
    heading + &kernels.into_iter().chain([&all]).map(line).collect::<String>()
}
