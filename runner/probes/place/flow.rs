//! A function's control-flow graph, with a node for each instruction.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::x86;
use crate::symbols::Code;

/// Instructions, each by its position in [`FlowGraph::instructions`].
pub type Nodes = BTreeSet<usize>;

#[derive(Default)]
pub struct FlowGraph {
    /// By address, with those of the function's cold parts.
    pub instructions: Vec<Instruction>,
    pub entry: usize,
    pub next: Vec<Vec<usize>>,
    pub previous: Vec<Vec<usize>>,
    /// The returns, and the jumps to other functions.
    pub exits: Nodes,
    /// Some jump within the function leads to places that are not known.
    pub has_unresolved_jump: bool,
}

impl FlowGraph {
    /// The graph of the function that holds `address`. The error says why that cannot be decoded for sure.
    pub fn of(code: &Code, address: u64) -> Result<Self, &'static str> {
        let mut instructions = x86::function_at(code, address)?;
        let start = instructions.first().ok_or("it is empty")?.ip();
        let targets = instructions.iter().filter(|it| !it.is_call_near()).filter_map(|it| x86::target(code, it));
        let parts = BTreeSet::from_iter(targets.filter_map(|target| Some(code.extent(target)?.start)));
        for part in parts.into_iter().filter(|part| *part != start && code.is_cold(*part)) {
            instructions.extend(x86::function_at(code, part)?);
        }
        instructions.sort_by_key(Instruction::ip);
        let empty = vec![Vec::new(); instructions.len()];
        let entry = instructions.partition_point(|it| it.ip() < start);
        let mut flow = Self { instructions, entry, next: empty.clone(), previous: empty, ..Self::default() };
        let targets = BTreeSet::from_iter(flow.instructions.iter().map(Instruction::near_branch_target));
        let tables = BTreeSet::from_iter(flow.instructions.iter().filter_map(table_of));
        (0..flow.instructions.len()).for_each(|node| flow.link(code, node, &targets, &tables));
        Ok(flow)
    }

    /// The instruction that starts at an address.
    pub fn at(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    pub fn address(&self, node: usize) -> u64 {
        self.instructions[node].ip()
    }

    pub fn select(&self, is_wanted: impl Fn(&Instruction) -> bool) -> Nodes {
        (0..self.instructions.len()).filter(|node| is_wanted(&self.instructions[*node])).collect()
    }

    /// What can run from `starts` on, up to and including the first of `stops` on each path.
    pub fn after(&self, starts: impl IntoIterator<Item = usize>, stops: &Nodes) -> Nodes {
        reach(&self.next, starts, stops)
    }

    /// What can run before `ends`, back to and including the first of `stops` on each path.
    pub fn before(&self, ends: impl IntoIterator<Item = usize>, stops: &Nodes) -> Nodes {
        reach(&self.previous, ends, stops)
    }

    /// The previous instruction of the same basic block.
    pub fn previous_in_block(&self, node: usize) -> Option<usize> {
        let [before] = self.previous[node][..] else { return None };
        (node != self.entry && self.instructions[before].flow_control() == FlowControl::Next).then_some(before)
    }

    /// The first instruction that always runs with this one, and that the kernel can probe.
    pub fn probeable(&self, code: &Code, mut node: usize) -> usize {
        while !x86::can_be_probed(code, self.address(node))
            && let [next] = self.next[node][..]
            && self.previous_in_block(next) == Some(node)
        {
            node = next;
        }
        node
    }

    /// Whether `own` computes on vectors in an enclosing loop, where one instruction may serve several iterations.
    pub fn is_vectorized(&self, own: &Nodes) -> bool {
        let branches = self.select(|it| it.flow_control() == FlowControl::ConditionalBranch);
        let is_in_outer_loop = |node: &usize| {
            let first = self.after([*node], &branches).intersection(&branches).next().copied();
            let turn = |branch: usize| self.after(self.next[branch].iter().copied(), &branches);
            first.is_some_and(|branch| !own.contains(&branch) && turn(branch).contains(node))
        };
        own.iter().filter(|node| computes_on_vectors(&self.instructions[**node])).any(is_in_outer_loop)
    }

    /// `targets` are the addresses that the function branches to, and `tables` those that it may take cases from.
    fn link(&mut self, code: &Code, node: usize, targets: &BTreeSet<u64>, tables: &BTreeSet<u64>) {
        let it = self.instructions[node];
        let (following, target) = (self.at(it.next_ip()), x86::target(code, &it));
        let next: Nodes = match it.flow_control() {
            FlowControl::Exception | FlowControl::Interrupt => Nodes::new(),
            FlowControl::Return => {
                self.exits.insert(node);
                Nodes::new()
            }
            FlowControl::IndirectBranch if target.is_none() => {
                let cases = self.cases(code, node, tables);
                if cases.is_empty() && code.may_be_called(it.ip()) {
                    self.exits.insert(node);
                }
                self.has_unresolved_jump |= cases.is_empty() && !it.is_ip_rel_memory_operand();
                cases
            }
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                let inner = target.and_then(|target| self.at(target));
                self.exits.extend(inner.is_none().then_some(node));
                inner.into_iter().collect()
            }
            FlowControl::ConditionalBranch => following.into_iter().chain(target.and_then(|it| self.at(it))).collect(),
            FlowControl::Call | FlowControl::IndirectCall if target.is_some_and(|it| x86::never_returns(code, it)) => {
                Nodes::new()
            }
            // Padding follows a jump, and nothing leads to it.
            _ if it.mnemonic() == Mnemonic::Nop && self.is_padding(node, targets) => Nodes::new(),
            _ => following.into_iter().collect(),
        };
        next.iter().for_each(|next| self.previous[*next].push(node));
        self.next[node] = next.into_iter().collect();
    }

    /// Whether nothing leads to a `nop`. The nodes before it must be linked. Go jumps to some `nop`s of one byte.
    fn is_padding(&self, node: usize, targets: &BTreeSet<u64>) -> bool {
        node != self.entry && self.previous[node].is_empty() && !targets.contains(&self.address(node))
    }

    /// Where a `switch` can jump, from its table. That ends with the first entry that is no instruction of ours, or
    /// where the next table starts.
    fn cases(&self, code: &Code, jump: usize, tables: &BTreeSet<u64>) -> Nodes {
        let it = &self.instructions[jump];
        let before = || self.instructions[..jump].iter().rev();
        let loaded = |register: Register| {
            let is_load = |it: &&Instruction| it.op0_register() == register && table_of(it).is_some();
            before().chain(&self.instructions[jump..]).find(is_load).and_then(table_of)
        };
        let sum =
            before().take(4).find(|sum| sum.mnemonic() == Mnemonic::Add && sum.op0_register() == it.op0_register());
        let (table, width) = match (it.op0_kind(), it.memory_base(), sum) {
            (OpKind::Register, _, Some(sum)) => (loaded(sum.op1_register()), 4),
            (OpKind::Register, ..) => (before().take(4).find_map(|it| table_of(it).filter(|_| is_indexed(it))), 8),
            (_, Register::None, _) => (table_of(it), 8),
            (_, base, _) => (loaded(base).filter(|_| is_indexed(it)), 8),
        };
        let Some(table) = table else { return Nodes::new() };
        let end = tables.range(table..).find(|other| **other > table);
        let bytes = code.bytes(table);
        let bytes = end.and_then(|end| bytes.get(..(end - table) as usize)).unwrap_or(bytes);
        let target = |entry: &[u8]| match entry.try_into() {
            Ok(distance) => table.checked_add_signed(i32::from_ne_bytes(distance).into()),
            Err(_) => entry.try_into().ok().map(u64::from_ne_bytes),
        };
        bytes.chunks_exact(width).map_while(|entry| self.at(target(entry)?)).collect()
    }
}

/// The constant address that an instruction loads or indexes.
fn table_of(it: &Instruction) -> Option<u64> {
    if it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand() {
        return Some(it.ip_rel_memory_address());
    }
    (it.memory_base() == Register::None && is_indexed(it)).then(|| it.memory_displacement64())
}

fn is_indexed(it: &Instruction) -> bool {
    it.memory_index() != Register::None && it.memory_index_scale() == 8
}

/// Code with no vectors uses their instructions too: to copy, to clear, and for a float's sign.
fn computes_on_vectors(it: &Instruction) -> bool {
    use Mnemonic::*;
    const PLAIN: &[Mnemonic] = &[
        Movaps, Movups, Movapd, Movupd, Movdqa, Movdqu, Xorps, Xorpd, Pxor, Andps, Andpd, Vmovaps, Vmovups, Vmovapd,
        Vmovupd, Vmovdqa, Vmovdqu, Vxorps, Vxorpd, Vpxor, Vandps, Vandpd,
    ];
    it.memory_size().is_packed() && !PLAIN.contains(&it.mnemonic())
}

fn reach(edges: &[Vec<usize>], starts: impl IntoIterator<Item = usize>, stops: &Nodes) -> Nodes {
    let (mut seen, mut pending) = (Nodes::new(), Vec::from_iter(starts));
    while let Some(node) = pending.pop() {
        if seen.insert(node) && !stops.contains(&node) {
            pending.extend(&edges[node]);
        }
    }
    seen
}
