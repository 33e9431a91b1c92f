//! What holds of every record, however odd.

use proptest::prelude::*;

use super::{compared, empty, half_width, max_regression};
use crate::analysis::summary::median_half_width;
use crate::analysis::{analyze, validate_checks};
use crate::format::{Analysis, Baseline, Case, Check, Order, Sample, Variant, WALL_TIME};

fn value() -> impl Strategy<Value = f64> {
    let extremes = vec![f64::MAX, f64::MIN, 1e308, -1e308, f64::MIN_POSITIVE, 5e-324, 0.0, -0.0];
    prop_oneof![prop::sample::select(extremes), (0..4).prop_map(f64::from), 0.5..2.0, prop::num::f64::NORMAL]
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let metric = || prop::sample::select(vec![WALL_TIME, "rate", "size", "unknown"]).prop_map(String::from);
    let (values, missing) = (prop::collection::vec((metric(), value()), 0..5), prop::option::weighted(0.1, metric()));
    let sample = (0..2, 0..3, prop_oneof![9 => 0..14_u32, 1 => Just(u32::MAX)], values, missing, any::<bool>());
    let sample = sample.prop_map(|(case, variant, round, values, missing, positive)| Sample {
        case: format!("c{case}"),
        variant: format!("v{variant}"),
        round,
        metrics: values.into_iter().map(|(name, value)| (name, if positive { value.abs() } else { value })).collect(),
        missing: missing.map(|name| (name, "no reason".to_owned())).into_iter().collect(),
        ..Sample::default()
    });
    prop::collection::vec(sample, 0..200)
}

fn order() -> impl Strategy<Value = Order> {
    prop::sample::select(vec![Order::Interleaved, Order::Sequential])
}

/// Two sides of one length: all extreme, all positive and extreme, or small whole numbers with many ties.
fn sides() -> impl Strategy<Value = (Vec<f64>, Vec<f64>)> {
    let of = |value: BoxedStrategy<f64>| prop::collection::vec((value.clone(), value), 1..110);
    let whole = |low| (low..5).prop_map(f64::from).boxed();
    let positive = value().prop_map(|value| value.abs().max(5e-324)).boxed();
    prop_oneof![of(value().boxed()), of(positive), of(whole(0)), of(whole(1))]
        .prop_map(|pairs| pairs.into_iter().unzip())
}

fn is_finite(figures: &impl std::fmt::Debug) -> bool {
    let text = format!("{figures:?}");
    !text.contains("NaN") && !text.contains("inf")
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_record_gives_finite_figures(
        samples in samples(),
        earlier in prop::option::weighted(0.3, samples()),
        order in order(),
        limit in value(),
        listed in any::<bool>(),
    ) {
        let mut record = empty();
        (record.samples, record.run.order, record.run.precision) = (samples, order, Some(limit));
        record.baseline = earlier.map(|samples| Baseline { samples, ..Baseline::default() });
        if listed {
            let variants = ["v2", "absent", "v2"].map(|name| Variant { name: name.into(), ..Variant::default() }).into();
            record.cases = vec![Case { name: "c1".into(), parent: Some("c0".into()), variants, ..Case::default() }; 2];
        }
        for metric in [None, Some("rate"), Some("size"), Some("unknown")] {
            let metric = metric.map(String::from);
            record.scenario.checks.push(Check { metric, max: Some(limit), min: Some(limit), ..max_regression(limit) });
        }
        let analysis = analyze(&record);
        prop_assert!(is_finite(&analysis), "{analysis:?}");
        prop_assert!(is_finite(&validate_checks(&record)));
        prop_assert_eq!(serde_json::from_str::<Analysis>(&serde_json::to_string(&analysis)?)?, analysis);
    }

    #[test]
    fn estimate_interval_and_test_agree((old, new) in sides(), order in order()) {
        let found = compared(order, &old, &new);
        prop_assert!(is_finite(&(&found, half_width(&old, &new), median_half_width(&old))), "{found:?}");
        prop_assert!((0.0..=1.0).contains(&found.p.unwrap()));
        prop_assert!(!found.significant || found.p.unwrap() <= 0.05);
        let is_opposed = |(change, delta): (f64, f64)| change.min(delta) < 0.0 && change.max(delta) > 0.0;
        prop_assert!(!found.change.zip(found.delta).is_some_and(is_opposed), "{found:?}");
        for figures in [(found.low, found.change, found.high), (found.delta_low, found.delta, found.delta_high)] {
            if let (Some(low), Some(value), Some(high)) = figures {
                prop_assert!(low <= value && value <= high, "{found:?}");
                prop_assert!(found.significant || (low <= 0.0 && 0.0 <= high), "{found:?}");
                prop_assert!(!found.significant || value == 0.0 || low >= 0.0 || high <= 0.0, "{found:?}");
            }
        }
    }

    #[test]
    fn swapping_the_sides_keeps_p_and_negates_delta((old, new) in sides(), order in order()) {
        let (forth, back) = (compared(order, &old, &new), compared(order, &new, &old));
        prop_assert!((forth.p.unwrap() - back.p.unwrap()).abs() < 1e-12);
        prop_assert_eq!(forth.delta, back.delta.map(|delta| -delta));
    }
}
