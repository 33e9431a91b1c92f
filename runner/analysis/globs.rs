//! The globs by which a check selects cases and variants.

use wildmatch::WildMatch;

/// Without a glob, every name matches.
pub fn matcher(glob: Option<&str>) -> impl Fn(&str) -> bool + use<> {
    let glob = glob.map(WildMatch::new);
    move |name| glob.as_ref().is_none_or(|glob| glob.matches(name))
}
