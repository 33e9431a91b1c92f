//! The statistics of a record. A figure that does not exist is `null`, never NaN or infinite.

use serde::{Deserialize, Serialize};

use super::warning::Kind;
use super::{Agreement, Explanation, Histogram, Map, Series, Shift, Statistic, Verdict, Warning, is_default};

/// Ends the name of each variant of the run that `--baseline` named.
pub const BASELINE_SUFFIX: &str = "@baseline";

/// What the runner concludes from a record, computed once so that every report and check agrees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Analysis {
    /// The cases that have samples, in report order.
    pub cases: Vec<CaseLayout>,
    /// By case, metric and variant, wherever there is a value or a reason for having none.
    pub summaries: Vec<Summary>,
    /// Each variant against its baseline.
    pub comparisons: Vec<Comparison>,
    /// Each variant against the one before it.
    pub steps: Vec<Comparison>,
    /// The variants follow each other, as many revisions or inputs do, so that `steps` are worth showing.
    #[serde(skip_serializing_if = "is_default")]
    pub ordered: bool,
    /// For `runner history`, each metric through the inputs. `summaries` then have only the latest values.
    #[serde(skip_serializing_if = "is_default")]
    pub series: Vec<Series>,
    /// Where a series moved to a new level at once, in the order of their positions.
    pub shifts: Vec<Shift>,
    /// Where a series crept to a new level. `between` has the positions at which that began and ended.
    pub drifts: Vec<Shift>,
    /// One for each metric and variant that has two cases or more.
    pub geomeans: Vec<Geomean>,
    /// By case, variant and name, the histograms of all samples as one.
    pub histograms: Vec<PooledHistogram>,
    /// One for each check and each case and variant that it applies to.
    pub checks: Vec<CheckResult>,
    /// Why the checks of a complete record are not applied: it is a shard, or one of them could not have failed.
    pub checks_error: Option<String>,
    /// Where hosts shared a case's rounds, one for each comparison that the verdict or a check goes by.
    #[serde(skip_serializing_if = "is_default")]
    pub agreements: Vec<Agreement>,
    /// With `explain`, one for each variant that differs from its baseline.
    #[serde(skip_serializing_if = "is_default")]
    pub explanations: Vec<Explanation>,
    /// What makes the statistics less sure. The record has the warnings of the run itself.
    pub warnings: Vec<Warning>,
    /// What each kind among the `caveats` of the comparisons means for a figure, in a few words.
    pub caveats: Map<String>,
    /// What to try next, each in one sentence, where a result leaves a question open.
    #[serde(skip_serializing_if = "is_default")]
    pub hints: Vec<String>,
}

/// What a case has to show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CaseLayout {
    /// The case's name.
    pub case: String,
    /// The metric that the verdict and checks with no metric go by.
    pub main_metric: String,
    /// Its metrics, missing ones too, with the main one first.
    pub metrics: Vec<String>,
    /// Its variants in their order, each `<variant>@baseline` before its namesake.
    pub variants: Vec<String>,
    /// The case is a process that ran a suite's benchmarks. A harness fills its time however fast the code is, so the
    /// case stays out of geomeans and of checks that do not name it.
    pub harness: bool,
}

/// The median of one metric, with its 95% interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Summary {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The metric's name.
    pub metric: String,
    /// The number of values.
    pub n: usize,
    /// The values are those of the lockstep rounds. If not, they are those of the other samples.
    #[serde(skip_serializing_if = "is_default")]
    pub lockstep: bool,
    /// The median, or for an exact metric the commonest value. A lost sample ranks as the worst, so there is none once
    /// half are lost.
    pub median: Option<f64>,
    /// The lower end of the median's interval. There is none below 6 values.
    pub low: Option<f64>,
    /// The upper end of the median's interval.
    pub high: Option<f64>,
    /// The smallest value.
    pub min: Option<f64>,
    /// The largest value.
    pub max: Option<f64>,
    /// Why some samples, or all, lack the metric.
    pub missing: Option<String>,
    /// For a multiplexed counter, the smallest share of the time for which it ran.
    pub running: Option<f64>,
    /// Footnotes to the figure.
    pub notes: Vec<String>,
}

/// How one variant differs from another in one metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Comparison {
    /// The case's name.
    pub case: String,
    /// The metric's name.
    pub metric: String,
    /// The variant that is compared against.
    pub baseline: String,
    /// The variant that is compared.
    pub variant: String,
    /// The test.
    pub method: Method,
    /// The values are those of the lockstep rounds.
    #[serde(skip_serializing_if = "is_default")]
    pub lockstep: bool,
    /// The number of the variant's values that were used.
    pub n: usize,
    /// The number of the baseline's values that were used.
    pub baseline_n: usize,
    /// The difference, in the metric's unit. It always has the sign of `change`.
    pub delta: Option<f64>,
    /// The lower end of the difference's 95% interval.
    pub delta_low: Option<f64>,
    /// The upper end of the difference's 95% interval.
    pub delta_high: Option<f64>,
    /// The difference as a fraction of the baseline: -0.172 is 17.2% less. There is none from zero.
    pub change: Option<f64>,
    /// The lower end of the change's 95% interval.
    pub low: Option<f64>,
    /// The upper end of the change's 95% interval.
    pub high: Option<f64>,
    /// The two-sided p-value, which with `until` allows for the looks on the way. An exact metric has none.
    pub p: Option<f64>,
    /// Whether the difference is more than noise. One that is withheld is not.
    pub significant: bool,
    /// What the difference means. A metric with no direction has none.
    pub verdict: Option<Verdict>,
    /// The kinds of the warnings that bear on it, the gravest first.
    #[cfg_attr(schema, schemars(with = "Vec<String>"))]
    pub caveats: Vec<Kind>,
    /// The caveat that could reverse the result. The verdict is then `unclear`, and the figures are not to be trusted.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(schema, schemars(with = "Option<String>"))]
    pub withheld: Option<Kind>,
    /// A parsed or a service's metric, other than the main one, has surely changed by 10%, or by 25% if unpaired. The
    /// verdict names it.
    #[serde(skip_serializing_if = "is_default")]
    pub notable: bool,
    /// Footnotes to the figure.
    pub notes: Vec<String>,
}

/// How two variants are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Method {
    /// Round against round: Wilcoxon's signed-rank test and the Hodges-Lehmann estimate.
    #[default]
    Paired,
    /// The ratio of medians and the Mann-Whitney U test.
    Unpaired,
    /// No test, since the metric has no noise.
    Exact,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}

/// The geometric mean of a variant's medians over the cases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Geomean {
    /// The metric's name.
    pub metric: String,
    /// The variant's name.
    pub variant: String,
    /// The mean. There is none unless every median is positive.
    pub value: Option<f64>,
    /// The variant that `change` is against. The baseline itself has none.
    pub baseline: Option<String>,
    /// The geometric mean of the changes in the cases that both variants have, as a fraction. There is none if one is
    /// withheld.
    pub change: Option<f64>,
    /// Footnotes to the figure.
    pub notes: Vec<String>,
}

/// One histogram over all the samples of a case and variant. Its counts are sums, and its floor is the median.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct PooledHistogram {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// Its key in a sample's `histograms`.
    pub name: String,
    /// The number of samples that have it.
    pub n: usize,
    /// The buckets and what describes them.
    pub histogram: Histogram,
}

/// The outcome of one check for one case and variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CheckResult {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The metric's name.
    pub metric: String,
    /// The outcome.
    pub status: CheckStatus,
    /// The kind of limit.
    pub kind: CheckKind,
    /// The figure that the limit is on, unless it is the median.
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(schema, schemars(with = "String"))]
    pub of: Statistic,
    /// The limit: a fraction for `max-regression`, else in the metric's unit.
    pub limit: f64,
    /// What was held against the limit: the worsening as a fraction, or the figure itself.
    #[serde(default)]
    pub value: Option<f64>,
    /// For `max-regression`, the p-value after Holm's correction over all gated comparisons.
    #[serde(default)]
    pub adjusted_p: Option<f64>,
    /// The reason for the outcome, in words.
    #[serde(default)]
    pub reason: String,
    /// The kinds of the warnings that bear on it, the gravest first.
    #[serde(default)]
    #[cfg_attr(schema, schemars(with = "Vec<String>"))]
    pub caveats: Vec<Kind>,
}

/// The outcome of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    /// Inside the limit.
    Pass,
    /// Past the limit.
    Fail,
    /// The samples cannot tell.
    Inconclusive,
}

/// The kind of limit that a check sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CheckKind {
    /// The largest worsening against the baseline.
    MaxRegression,
    /// The largest value.
    Max,
    /// The smallest value.
    Min,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}
