//! A report's records as a page to read, or to paste into a ticket.

use indicatif::HumanBytes;
use keel_engine::tools;

use super::record::{Checked, Measure, Program, Record, Timed};
use crate::cli::{doctor, profile, terminal};

const MEASURES: [(Measure, &str); 5] = [
    (Measure::Prefill, "Prefill"),
    (Measure::Decode, "Decode"),
    (Measure::Depth, "Decode at depth"),
    (Measure::Streams, "All streams together"),
    (Measure::Batch, "Steps of that many tokens of one sequence"),
];

pub(super) fn page(records: &[Record]) -> String {
    let mut head = String::new();
    let mut notes = String::new();
    let mut profiles = String::new();
    let mut steps = Vec::new();
    let (mut fixtures, mut speeds, mut kernels) = (Vec::new(), Vec::new(), Vec::new());
    let mut examined = None;
    let mut subject = None;
    for record in records {
        match record {
            Record::Machine { keel, time, system, processor, threads, memory } => {
                let machine = format!("{system}; {processor}, {threads} threads, {}", HumanBytes(*memory));
                head += &format!("- Keel {keel}, at {time}\n- {}\n", inline(&machine));
            }
            Record::Adapters(report) => {
                for adapter in &report.adapters {
                    let text = format!("{} on {} ({})", adapter.name, adapter.backend, adapter.driver);
                    head += &format!("- Adapter {}: {}\n", adapter.number, inline(&text));
                }
                notes.extend(report.notes.iter().chain(&report.failures).map(|note| bullet(note)));
                examined = Some(report);
            }
            Record::Subject { number, label, method } => {
                head += &format!("\nThe rest is about adapter {number}, {}. {method}\n", inline(label));
                subject = Some(*number);
            }
            Record::Kernel(kernel) => kernels.push(kernel.clone()),
            Record::Doctor(report) => examined = Some(report),
            Record::Fixture(checked) => fixtures.push(checked),
            Record::Speed(timed) => speeds.push(timed),
            Record::Profile { model, context, profile } => {
                profiles += &format!(
                    "{}, with decode after {context} tokens:\n\n{}\n",
                    inline(model),
                    block(&profile::tables(profile))
                );
            }
            Record::Note(note) => notes += &bullet(note),
            Record::Started(title) => {
                steps.push([title.clone(), "-".into(), "unfinished: the report ends here".into()])
            }
            Record::Step { title, seconds, failure } => {
                steps.pop();
                let outcome = failure.as_ref().map_or("done".into(), |failure| format!("failed: {failure}"));
                steps.push([title.clone(), format!("{seconds:.0}"), outcome]);
            }
        }
    }
    let adapter =
        examined.and_then(|report| report.adapters.iter().find(|adapter| Some(adapter.number) == subject));
    let examined = adapter.cloned().map(|mut adapter| {
        // The doctor has not finished, so these are the results that it got to.
        if adapter.kernels.is_empty() {
            adapter.kernels = kernels;
        }
        block(&doctor::describe_adapter(&adapter))
    });
    let sections = [
        ("Speed", speed_table(&speeds)),
        ("Fixtures", fixture_table(&fixtures)),
        ("Notes", notes),
        ("Steps", table(["Step", "Seconds", "Outcome"], steps)),
        ("Profiles", profiles),
        ("Kernels", examined.unwrap_or_default()),
    ];
    let sections = sections.into_iter().filter(|(_, text)| !text.is_empty());
    format!("# Keel hardware report\n\n{head}")
        + &sections.map(|(title, text)| format!("\n## {title}\n\n{}\n", text.trim_end())).collect::<String>()
}

/// Where a program was timed in several ways, its best counts.
fn speed_table(speeds: &[&Timed]) -> String {
    let mut models: Vec<&str> = speeds.iter().map(|timed| timed.model.as_str()).collect();
    models.dedup();
    let rows = models.into_iter().flat_map(|model| MEASURES.map(|measure| (model, measure))).filter_map(
        |(model, (measure, title))| {
            let [ours, theirs] = [Program::Keel, Program::LlamaCpp].map(|program| {
                let same = speeds.iter().filter(|timed| {
                    (timed.model.as_str(), timed.program, timed.measure) == (model, program, measure)
                });
                same.map(|timed| timed.tokens_per_second).reduce(f64::max)
            });
            let shown = |figure: Option<f64>, places: usize| {
                figure.map_or("-".into(), |figure| format!("{figure:.places$}"))
            };
            let ratio = ours.zip(theirs).map(|(ours, theirs)| ours / theirs);
            ours.or(theirs)
                .map(|_| [model.into(), title.into(), shown(ours, 1), shown(theirs, 1), shown(ratio, 2)])
        },
    );
    table(["Model", "Tokens a second", "Keel", "llama.cpp", "Ratio"], rows.collect())
}

fn fixture_table(fixtures: &[&Checked]) -> String {
    let rows = tools::rungs().into_iter().filter_map(|rung| {
        let on_it: Vec<_> = fixtures.iter().filter(|checked| checked.rung == rung).collect();
        let worst = on_it.iter().max_by(|a, b| share_of_limit(a).total_cmp(&share_of_limit(b)))?;
        let count = |counts: fn(&Checked) -> bool| on_it.iter().filter(|checked| counts(checked)).count();
        let passed = format!("{} of {}", count(Checked::has_passed), worst.total);
        Some([rung.into(), passed, count(|checked| checked.used_the_rung).to_string(), difference(worst)])
    });
    let failed = fixtures.iter().filter(|checked| !checked.has_passed());
    let failures = failed.map(|checked| {
        bullet(&format!(
            "Failed on {}: {}",
            checked.rung,
            [vec![difference(checked)], checked.problems.clone()].concat().join("; ")
        ))
    });
    let table = table(
        ["Rung", "Passed", "Used the rung", "Furthest from llama.cpp and transformers"],
        rows.collect(),
    );
    if table.is_empty() { table } else { table + "\n" + &failures.collect::<String>() }
}

fn share_of_limit(checked: &Checked) -> f32 {
    checked.difference.map_or(f32::INFINITY, |difference| difference / checked.limit)
}

fn difference(Checked { model, difference, limit, .. }: &Checked) -> String {
    difference.map_or(format!("{model} gave no result"), |difference| {
        format!("{model}, by {difference:.1e} of {limit:.0e}")
    })
}

fn table<const COLUMNS: usize>(heading: [&str; COLUMNS], rows: Vec<[String; COLUMNS]>) -> String {
    let line = |cells: [String; COLUMNS]| format!("| {} |\n", cells.map(|cell| inline(&cell)).join(" | "));
    if rows.is_empty() {
        return String::new();
    }
    line(heading.map(String::from))
        + &"|---".repeat(COLUMNS)
        + "|\n"
        + &rows.into_iter().map(line).collect::<String>()
}

fn bullet(text: &str) -> String {
    format!("- {}\n", inline(text))
}

/// A driver's or a file's words, as text on one line.
fn inline(text: &str) -> String {
    let words = terminal::harmless(text).split_whitespace().collect::<Vec<_>>().join(" ");
    words
        .chars()
        .flat_map(|letter| r"\`*[]<|&".contains(letter).then_some('\\').into_iter().chain([letter]))
        .collect()
}

/// Indented, which no line inside it can end.
fn block(text: &str) -> String {
    terminal::harmless(text)
        .trim_end()
        .lines()
        .map(|line| format!("    {line}").trim_end().to_string() + "\n")
        .collect()
}
