//! The request that a plugin or a template is given.

use serde_json::Value;

use crate::format::{Analysis, Map, Profile, Record, Request, Terminal, VERSION};

/// What every report of one record is about.
pub struct Results<'a> {
    pub record: &'a Record,
    pub analysis: &'a Analysis,
    pub profiles: &'a [Profile],
}

impl Results<'_> {
    pub(super) fn request(&self, options: &Map<Value>, terminal: Terminal) -> Request {
        Request {
            version: VERSION,
            options: options.clone(),
            terminal,
            // The analysis has made its explanations of the observations, which can be most of a record.
            record: Record { observations: Vec::new(), ..self.record.clone() },
            analysis: self.analysis.clone(),
            profiles: self.profiles.to_vec(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_is_the_documented_type() {
        let typed = Request { version: VERSION, ..Default::default() };
        let results = Results { record: &typed.record, analysis: &typed.analysis, profiles: &typed.profiles };
        let written = serde_json::to_string(&results.request(&typed.options, typed.terminal)).unwrap();
        assert_eq!(written, serde_json::to_string(&typed).unwrap());
    }
}
