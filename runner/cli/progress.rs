//! The progress bar. It is drawn only on a terminal, and only between executions, so that it disturbs none.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::console;
use crate::exec::{Progress, Stage};
use crate::format::figure;
use crate::format::words::line;
use crate::slurm::Standing;

const STEPS: u64 = 1000;
const DRAWS_PER_SECOND: u8 = 10;

pub struct Bar {
    bar: ProgressBar,
    cases: usize,
}

impl Bar {
    pub fn new(cases: usize) -> Self {
        let bar = ProgressBar::with_draw_target(Some(STEPS), ProgressDrawTarget::stderr_with_hz(DRAWS_PER_SECOND));
        let style = ProgressStyle::with_template("{bar:24.cyan/dim} {wide_msg}").expect("the template is valid");
        Self { bar: bar.with_style(style.progress_chars("━╸─")), cases }
    }

    pub fn note(&self, text: &str) {
        self.bar.suspend(|| console::note(text));
    }

    /// Where there is no terminal, it prints a line whenever the numbers change.
    pub fn show_shards(&self, standings: &[Standing]) {
        let number = |is_it: fn(&Standing) -> bool| standings.iter().filter(|it| is_it(it)).count();
        let reason =
            standings.iter().find_map(|it| if let Standing::Queued(reason) = it { reason.as_ref() } else { None });
        let mut text = format!(
            "shards: {} queued{}, {} running, {} finished",
            number(|it| matches!(it, Standing::Queued(_))),
            reason.map(|reason| format!(" ({})", line(reason))).unwrap_or_default(),
            number(|it| *it == Standing::Running),
            number(|it| *it == Standing::Finished),
        );
        if let failed @ 1.. = number(|it| matches!(it, Standing::Failed(_))) {
            text += &format!(", {failed} failed");
        }
        if self.bar.is_hidden() && self.bar.message() != text {
            console::note(&text);
        }
        self.bar.set_position(STEPS * number(Standing::is_final) as u64 / standings.len().max(1) as u64);
        self.bar.set_message(text);
        self.bar.force_draw();
    }

    pub fn is_shown(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub fn show(&self, Progress { case_index, case, stage }: Progress<'_>) {
        match stage {
            Stage::Stdin(stream) => {
                self.note(&format!("waiting for the end of {}, which every execution is to read", stream.display()));
            }
            Stage::Observing(Some(duration)) => self.note(&format!("observing for {duration:?}")),
            Stage::Observing(None) => self.note("observing until the process exits; Ctrl-C ends it sooner"),
            _ => {}
        }
        if self.bar.is_hidden() {
            return;
        }
        let (share, doing) = match stage {
            Stage::Setup => (0.0, "setup".to_owned()),
            Stage::Stdin(_) => (0.0, "reading standard input".to_owned()),
            Stage::Warmup => (0.0, "warm-up".to_owned()),
            Stage::Observing(_) => (0.0, "observing".to_owned()),
            Stage::Round { number, estimate: None, .. } => (0.0, format!("round {number}")),
            Stage::Round { number, estimate: Some((share, left)), interval: Some(ends) } => {
                let ([low, high], left) = (ends.map(|end| figure::change(end, 1)), indicatif::HumanDuration(left));
                (share, format!("round {number}, {low} to {high} so far, at most {left} left"))
            }
            Stage::Round { number, estimate: Some((share, left)), .. } => {
                let scope = if case_index + 1 < self.cases { " in this case" } else { "" };
                (share, format!("round {number}, about {} left{scope}", indicatif::HumanDuration(left)))
            }
            Stage::Explaining(round) => (1.0, format!("explaining, round {round}")),
            Stage::Cleanup => (1.0, "cleanup".to_owned()),
        };
        self.bar.set_position((share * STEPS as f64) as u64);
        self.bar.set_message(format!("case {} of {}, {doing}: {}", case_index + 1, self.cases, line(case)));
        // The next step may take long, so the rate limit must not hold back the first word of it.
        if !matches!(stage, Stage::Warmup | Stage::Round { number: 2.., .. }) {
            self.bar.force_draw();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
