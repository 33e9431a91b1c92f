//! The calls of all the variants of one profile as one tree, so that a frame is the same frame in each.

use std::collections::{BTreeMap, HashMap};

use runner_sdk::Function;

use crate::profiles::{Amount, Summed};

/// Its first node is the root, and each node comes before its callees, which are in the order of their names.
pub struct Tree<'a>(pub Vec<Node<'a>>);

pub struct Node<'a> {
    /// The root has none.
    pub function: Option<&'a Function>,
    pub depth: usize,
    /// The position after the last node below it.
    pub end: usize,
    /// One for each variant.
    pub sides: Vec<Side>,
}

#[derive(Clone, Copy, Default)]
pub struct Side {
    /// The value to its left.
    pub start: f64,
    pub total: Amount,
    pub own: f64,
    /// The position of the first stack of this variant's profile that passes through it.
    pub first_stack: Option<usize>,
}

impl<'a> Tree<'a> {
    pub fn new(group: &[Summed<'a>]) -> Self {
        let key = |function: &'a Function| (function.name.as_str(), function.kernel);
        let all = group.iter().flat_map(|summed| &summed.profile.functions);
        let by_name: BTreeMap<_, _> = all.rev().map(|function| (key(function), function)).collect();
        let ranks: HashMap<_, usize> = by_name.keys().copied().zip(0..).collect();
        let functions = Vec::from_iter(by_name.into_values());

        // Once they are sorted, the stacks that pass through a node follow one another.
        let mut stacks = Vec::new();
        for (side, Summed { profile, .. }) in group.iter().enumerate() {
            let ranks: Vec<usize> = profile.functions.iter().map(|function| ranks[&key(function)]).collect();
            let ranked = |frames: &[usize]| frames.iter().map(|at| ranks.get(*at).copied()).collect::<Option<Vec<_>>>();
            let numbered = profile.stacks.iter().enumerate();
            stacks.extend(numbered.filter_map(|(number, stack)| Some((ranked(&stack.frames)?, side, number, stack))));
        }
        // A function's own time goes to the right of its callees.
        stacks.sort_unstable_by(|(a, ..), (b, ..)| a.iter().chain([&usize::MAX]).cmp(b.iter().chain([&usize::MAX])));

        let mut nodes = vec![Node { function: None, depth: 0, end: 1, sides: vec![Side::default(); group.len()] }];
        let (mut path, mut previous) = (vec![0], &[][..]);
        for (ranks, side, number, stack) in &stacks {
            let shared = ranks.iter().zip(previous).take_while(|(a, b)| a == b).count();
            path.truncate(shared + 1);
            for rank in &ranks[shared..] {
                let sides =
                    nodes[0].sides.iter().map(|root| Side { start: root.total.value, ..Side::default() }).collect();
                nodes.push(Node { function: Some(functions[*rank]), depth: path.len(), end: 0, sides });
                path.push(nodes.len() - 1);
            }
            let end = nodes.len();
            for (depth, at) in path.iter().enumerate() {
                nodes[*at].end = end;
                let node = &mut nodes[*at].sides[*side];
                node.total += Amount { value: stack.value, samples: stack.samples };
                node.own += if depth == ranks.len() { stack.value } else { 0.0 };
                node.first_stack = Some(node.first_stack.map_or(*number, |first| first.min(*number)));
            }
            previous = ranks;
        }
        Self(nodes)
    }
}
