//! What a run found.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Report {
    pub title: &'static str,
    pub seed: u64,
    pub seconds: u64,
    pub ids: u64,
    pub duplicates: u64,
    pub out_of_order: u64,
    /// How often each fault was applied.
    pub faults: BTreeMap<String, u64>,
    /// Answers that had a refusal with a reason, by its code.
    pub excused: BTreeMap<String, u64>,
    /// Answers that had one without.
    pub unexcused: u64,
    /// Answers in all, and those of them in which no refusal at all would have been excused.
    pub answers: u64,
    pub strict_answers: u64,
    /// Everything that went wrong, in words.
    pub problems: Vec<String>,
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.ids > 0 && self.duplicates + self.out_of_order + self.unexcused == 0 && self.problems.is_empty()
    }
}

/// Prints each run, and then a table of the totals. An answer is judged strictly if it may have no refusal.
pub fn print(reports: &[Report]) {
    for report in reports {
        let Report { title, seed, seconds, faults, excused, .. } = report;
        println!(
            "\n{title}, seed {seed}, {seconds} s\n  faults: {faults:?}\n  excused refusals: {excused:?}"
        );
        for problem in &report.problems {
            println!("  PROBLEM: {problem}");
        }
    }

    println!(
        "\n| Run | IDs | Faults | Duplicates | Out of order | Refusals without a reason | Share judged strictly |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for runs in reports.chunk_by(|a, b| a.title == b.title) {
        print_row(runs[0].title, runs);
    }
    print_row("all", reports);
}

fn print_row(title: &str, runs: &[Report]) {
    let total = |figure: fn(&Report) -> u64| runs.iter().map(figure).sum::<u64>();
    println!(
        "| {title} | {} | {} | {} | {} | {} | {}% |",
        total(|run| run.ids),
        total(|run| run.faults.values().sum()),
        total(|run| run.duplicates),
        total(|run| run.out_of_order),
        total(|run| run.unexcused),
        100 * total(|run| run.strict_answers) / total(|run| run.answers).max(1),
    );
}
