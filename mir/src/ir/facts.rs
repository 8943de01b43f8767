//! What is known about one function from its IR attributes and its `frameInfo`.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::IrModule;
use super::alias::Known;
use crate::target::Arch;
use crate::text::Frame;
use crate::{Function, Module, Name, SlotKind};

/// What is known about a function apart from its code.
#[derive(Clone, Debug, Default)]
pub struct FunctionFacts {
    /// The function keeps a frame pointer, so that register is reserved.
    pub has_frame_pointer: bool,
    /// The function realigns its stack and needs a base pointer.
    pub has_base_pointer: bool,
    /// The function is `strictfp`: its caller and its callees may look at the floating-point exceptions that it raises.
    pub is_strict_fp: bool,
    /// The enabled `target-features`, without the `+`.
    pub features: Vec<Name>,
    /// The `target-cpu`.
    pub cpu: Option<Name>,
    pub(crate) ir: Option<Arc<IrModule>>,
    /// The IR function's name, which stays when the machine function is renamed.
    pub(super) name: Option<Name>,
    /// The `machineMetadataNodes`, which are numbered on from the module's.
    pub(super) own_metadata: FxHashMap<u32, String>,
    /// A tail call writes its arguments over the function's own, immutable or not.
    pub(super) has_tail_call: bool,
    /// What has been worked out so far about the IR function's pointers.
    pub(super) known: Arc<Mutex<Known>>,
}

impl FunctionFacts {
    /// Where LLVM versions disagree on whether a register is reserved, it is not: its use must not be called wrong.
    pub(crate) fn read<'a>(
        function: &Function,
        module: &Module,
        frame: Frame,
        metadata: impl Iterator<Item = &'a str>,
    ) -> Self {
        let name = Name::new(&function.name);
        let attributes = module.ir.as_deref().and_then(|ir| Some(ir.attributes(ir.function(name)?)));
        let attributes: Vec<&str> = attributes.into_iter().flatten().collect();
        let value = |key: &str| attributes.iter().find_map(|text| text.strip_prefix(key)?.strip_suffix('"'));
        let features = value("\"target-features\"=\"").unwrap_or_default().split(',');
        // MIPS can switch one function to another instruction set by an attribute of its own.
        let modes = ["micromips", "mips16"]
            .into_iter()
            .filter(|mode| attributes.iter().any(|text| text.trim_matches('"') == *mode));

        let arch = function.target.arch;
        let is_requested = match value("\"frame-pointer\"=\"") {
            Some("all") => true,
            Some("non-leaf" | "non-leaf-no-reserve") => frame.has("hasCalls"),
            _ => false,
        };
        let has_dynamic_size = function.slots.values().any(|slot| slot.kind == SlotKind::VariableSized);
        let stack_alignment = if arch == Arch::Mips { 8 } else { 16 };
        let is_realigned = frame.number("maxAlignment").is_some_and(|alignment| alignment > stack_alignment)
            && !attributes.contains(&"\"no-realign-stack\"");
        let (needs_frame_pointer, has_base_pointer) = match arch {
            Arch::Mips => (is_realigned || frame.has("isFrameAddressTaken"), is_realigned && has_dynamic_size),
            Arch::AArch64 => {
                let is_far = frame.number("localFrameSize").is_some_and(|size| size >= 256);
                // Until the size of the largest call frame is known, LLVM expects it to be too large to do without.
                let has_large_calls = frame.number("maxCallFrameSize").is_none_or(|size| size > 255);
                let is_reserved = module.triple.contains("-apple") || value("\"frame-pointer\"=\"") == Some("reserved");
                let is_needed = is_realigned || has_large_calls || is_reserved || frame.has("isFrameAddressTaken");
                (is_needed, has_dynamic_size && (is_realigned || is_far))
            }
            Arch::Ppc64 => (false, is_realigned),
        };
        let numbered = |node: &str| {
            let (id, value) = node.strip_prefix('!')?.split_once('=')?;
            Some((id.trim().parse().ok()?, value.to_owned()))
        };
        FunctionFacts {
            has_frame_pointer: is_requested || has_dynamic_size || needs_frame_pointer,
            has_base_pointer,
            is_strict_fp: attributes.contains(&"strictfp"),
            features: features.filter_map(|feature| feature.strip_prefix('+')).chain(modes).map(Name::new).collect(),
            cpu: value("\"target-cpu\"=\"").map(Name::new),
            ir: module.ir.clone(),
            name: Some(name),
            own_metadata: metadata.filter_map(numbered).collect(),
            has_tail_call: frame.has("hasTailCall"),
            known: Arc::default(),
        }
    }
}
