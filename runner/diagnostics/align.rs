//! Gives one piece of code one name in all the profiles that are compared, or it would show as gone and as new.

use std::collections::{HashMap, HashSet};

use crate::format::{Function, Profile, Record};
use crate::profile::stacks::{name_for_code_in, qualified};

/// The code with no symbol in each variant's own program, when the programs have different names.
const PROGRAM: &str = "[program]";

pub fn align(profiles: &mut [Profile], record: &Record) {
    let variants = record.cases.iter().flat_map(|case| case.variants.iter().map(move |variant| (case, variant)));
    let programs: HashMap<(&str, &str), String> = variants
        .filter_map(|(case, it)| Some(((&*case.name, &*it.name), name_for_code_in(&it.binary.as_ref()?.path))))
        .collect();
    let mut groups: HashMap<(String, String), Vec<&mut Profile>> = HashMap::new();
    for profile in profiles {
        groups.entry((profile.case.clone(), profile.name.clone())).or_default().push(profile);
    }
    for group in groups.into_values() {
        let program = |profile: &Profile| programs.get(&(&*profile.case, &*profile.variant)).cloned();
        let programs_differ = group.iter().any(|profile| program(profile) != program(group[0]));
        // One profile may have seen only one of two namesakes, and so not have told it apart.
        let shared: HashSet<String> =
            group.iter().flat_map(|profile| &profile.functions).filter_map(unqualified).collect();
        for profile in group {
            let program = program(profile).filter(|_| programs_differ);
            rename(profile, |function| match &function.file {
                Some(file) if shared.contains(&function.name) => Some(qualified(&function.name, file)),
                _ => (program.as_ref() == Some(&function.name)).then(|| PROGRAM.to_owned()),
            });
        }
    }
}

fn unqualified(function: &Function) -> Option<String> {
    function.name.strip_suffix(&qualified("", function.file.as_ref()?)).map(str::to_owned)
}

fn rename(profile: &mut Profile, new_name: impl Fn(&Function) -> Option<String>) {
    for function in &mut profile.functions {
        let Some(name) = new_name(function) else { continue };
        let old_label = function.label();
        function.name = name;
        if let Some(sampling) = &mut profile.sampling
            && let Some(deviation) = sampling.function_deviations.swap_remove(&old_label)
        {
            sampling.function_deviations.insert(function.label(), deviation);
        }
    }
}
