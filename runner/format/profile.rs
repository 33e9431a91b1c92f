//! Profiles: how one was sampled, which the record keeps, and its stacks, which a plugin is given.

use serde::{Deserialize, Serialize};

use super::{Map, is_default};

/// The name of the frame that stands for the callers that could not be found.
pub const TRUNCATED: &str = "[truncated]";
/// In a profile of waits, the name of the last frame of a stack whose thread could have run.
pub const WAITING_FOR_CPU: &str = "[waiting for a CPU]";

/// The symbolized stacks of one pprof artifact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Profile {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The diagnostic's name.
    pub name: String,
    /// The diagnostic's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// The service that it was taken of. One of the workload has none.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// The unit of the values: `s` for seconds, `B` for bytes, or `count`.
    pub unit: String,
    /// The executions that were merged. Every value is already divided by this.
    pub executions: u32,
    /// How the runner sampled it.
    #[serde(skip_serializing_if = "is_default")]
    pub sampling: Option<Sampling>,
    /// The functions that the stacks refer to. No two have the same `name` and `kernel`.
    pub functions: Vec<Function>,
    /// Each distinct stack.
    pub stacks: Vec<Stack>,
    /// How it differs from each other variant's profile of the same case and name. Of more than 32 variants, only the
    /// first is compared with the others.
    #[serde(skip_serializing_if = "is_default")]
    pub comparisons: Vec<ProfileComparison>,
    /// For the type `syscalls`, each system call, with the most time first. Its `stacks` hold the calls alone.
    #[serde(skip_serializing_if = "is_default")]
    pub syscalls: Vec<Syscall>,
}

/// One system call of a process tree. Each figure is the mean for one execution.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Syscall {
    /// Its name, such as `write`.
    pub name: String,
    /// The calls that returned.
    pub calls: f64,
    /// Those of them that failed.
    pub errors: f64,
    /// The seconds from entry to return, with waiting, summed over the threads.
    pub time: f64,
}

/// The parts of a profile that differ from another variant's by more than noise. A part that only the other profile
/// has is listed there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ProfileComparison {
    /// The other variant.
    pub against: String,
    /// Why no difference between the two can be called a change.
    #[serde(skip_serializing_if = "is_default")]
    pub not_compared: Option<String>,
    /// The positions in `functions` of those whose own value differs.
    pub functions: Vec<usize>,
    /// The positions in `functions` of those whose inclusive value differs: their own and their callees'.
    pub inclusive: Vec<usize>,
    /// The chains of calls whose total differs. Each is the position of the first stack that starts with it, and its
    /// number of frames. The chain of no frames is the whole profile.
    pub calls: Vec<(usize, usize)>,
}

/// A function in a profile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Function {
    /// Its demangled name. Code with no symbol is named for its binary, as in `[gzip]`.
    pub name: String,
    /// Whether it is the kernel's.
    #[serde(skip_serializing_if = "is_default")]
    pub kernel: bool,
    /// Its source file.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// The path of its program or library.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: Option<String>,
}

/// A chain of calls, and what was spent at its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Stack {
    /// Positions in `functions`, outermost first, with inlined calls. One that lacks callers starts with `[truncated]`.
    pub frames: Vec<usize>,
    /// The mean for one execution, in the profile's unit.
    pub value: f64,
    /// The samples behind it in all executions together, which say how sure it is.
    pub samples: u64,
}

/// How a profile was sampled. Counts are over all its executions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Sampling {
    /// The event, such as `cycles` or `cpu-clock`. With `:u`, only user mode was sampled. For another program's
    /// profile, the sample type that reports show.
    pub event: String,
    /// The samples asked for in each second on a CPU. A heap's is 0.
    pub frequency: u64,
    /// The samples in the profile.
    pub samples: u64,
    /// The samples that the kernel dropped, for want of room.
    pub lost: u64,
    /// How often the kernel paused sampling, because it took too much time.
    pub throttled: u64,
    /// The samples whose stack lacks its outer callers.
    pub truncated: u64,
    /// The mean, for one execution, of what was counted but is in no sample. A clock in one mode cannot tell.
    pub unsampled: Option<f64>,
    /// The standard deviation of an execution's total, in the profile's unit. It needs two executions.
    pub deviation: Option<f64>,
    /// The same for the own share of each of the hottest functions, by name. The kernel's end in ` [kernel]`.
    pub function_deviations: Map<f64>,
}

impl Profile {
    /// Whether its values are time off the CPU.
    #[doc(hidden)]
    pub fn is_of_waits(&self) -> bool {
        self.kind == "wait"
    }

    /// The frames whose inclusive value a stack adds to. It adds to the own value of the last. All waits end in the
    /// scheduler, so one belongs to the function that entered the kernel, or else to `[waiting for a CPU]` alone.
    #[doc(hidden)]
    pub fn charged<'a>(&self, stack: &'a Stack) -> &'a [usize] {
        let (frames, function) = (&stack.frames[..], |at: &usize| self.functions.get(*at));
        if !self.is_of_waits() {
            frames
        } else if frames.last().and_then(function).is_some_and(|last| last.name == WAITING_FOR_CPU) {
            &frames[frames.len() - 1..]
        } else {
            let entry = frames.iter().rposition(|at| function(at).is_some_and(|it| !it.kernel));
            entry.map_or(frames, |entry| &frames[..=entry])
        }
    }
}

impl Function {
    /// A name that tells the kernel's functions from their namesakes: its key in `function-deviations`.
    #[doc(hidden)]
    pub fn label(&self) -> String {
        if self.kernel && !self.name.starts_with('[') { format!("{} [kernel]", self.name) } else { self.name.clone() }
    }
}
