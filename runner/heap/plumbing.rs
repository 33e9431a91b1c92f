//! Takes the frames that only pass a request on to `malloc` off each stack, so that its end is the code that asked.

use std::collections::HashMap;

use crate::profile::pprof::{Line, Location, Profile};

/// How their names begin, in C++ and in Rust.
const PLUMBING: [&str; 17] = [
    "operator new",
    "__gnu_cxx::new_allocator<",
    "std::__new_allocator<",
    "std::allocator<",
    "std::allocator_traits<",
    "std::__1::__libcpp_",
    "std::__1::allocator",
    "__rdl_",
    "__rust_alloc",
    "__rust_realloc",
    "__rustc::",
    "alloc::alloc::",
    "alloc::raw_vec::",
    "std::alloc::",
    "std::sys::alloc::",
    "std::sys::pal::unix::alloc::",
    "std::sys::unix::alloc::",
];

/// The ids of the profile's locations and functions must be their positions, plus one.
pub fn without(mut profile: Profile) -> Profile {
    let is_plumbing = |line: &&Line| {
        let name = profile.text(profile.functions[line.function_id as usize - 1].name).unwrap_or_default();
        PLUMBING.iter().any(|start| name.trim_start_matches('<').starts_with(start))
    };
    let leading = Vec::from_iter(profile.locations.iter().map(|it| it.lines.iter().take_while(is_plumbing).count()));
    let (locations, mut shortened) = (&mut profile.locations, HashMap::new());
    for ids in profile.samples.iter_mut().map(|sample| &mut sample.location_ids) {
        let has_more = |id: &u64| leading[*id as usize - 1] < locations[*id as usize - 1].lines.len().max(1);
        let Some(first) = ids.iter().position(has_more) else { continue };
        ids.drain(..first);
        let at = ids[0] as usize - 1;
        if leading[at] > 0 {
            ids[0] = *shortened.entry(at).or_insert_with(|| {
                let (id, lines) = (locations.len() as u64 + 1, locations[at].lines[leading[at]..].to_vec());
                locations.push(Location { id, lines, ..locations[at] });
                id
            });
        }
    }
    profile
}
