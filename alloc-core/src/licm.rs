//! Hoists invariant instructions out of loops, for as long as there are registers to hold their results.
//!
//! Loops are taken from the inside out. A candidate is an invariant value that the rest of the loop uses, together
//! with the chain that computes it and with its duplicates in the loop, which are merged. Candidates are tried in
//! descending order of the executed instructions that they save, so the best get the free registers.

use cranelift_entity::SecondaryMap;
use spillcheck_mir::cfg::Loop;
use spillcheck_mir::{Block, Function, Inst, Traits};

use crate::motion::{self, Accesses, Behavior, Numbering, Runs};
use crate::pressure::{Model, Point, virtual_uses};
use crate::{Options, Stats};

/// A set may go over its limit only in blocks that run this many times less often than the hoisted instruction did,
/// such as around a call that reports an error.
const COLD: f32 = 4.0;

#[derive(Default)]
pub struct Licm {
    numbering: Numbering,
    accesses: Accesses,
    /// The loop that cannot be entered without running the block.
    certain_in: SecondaryMap<Block, Option<Loop>>,
    /// The instructions that are in the loop at hand, defs before uses.
    body: Vec<Inst>,
    /// Those of them that may write memory.
    writers: Vec<Inst>,
    notes: SecondaryMap<Inst, Note>,
    /// For each number, the first invariant instruction that has it and the latest.
    groups: SecondaryMap<Inst, Option<(Loop, Inst, Inst)>>,
    candidates: Vec<(f32, Inst)>,
    chain: Vec<Inst>,
    edges: Vec<(Block, Block)>,
}

#[derive(Clone, Copy, Default)]
struct Note {
    /// The loop in which the instruction was last found invariant. The other fields are about that loop.
    invariant_in: Option<Loop>,
    /// The executed instructions that hoisting its chain saves.
    benefit: f32,
    next_duplicate: Option<Inst>,
}

/// A loop, and the point that its invariant instructions go to.
#[derive(Clone, Copy)]
struct Job {
    id: Loop,
    point: Point,
    /// The first call or the like in the loop, which may never come back.
    first_barrier: Point,
}

impl Licm {
    pub fn run(&mut self, function: &mut Function, model: &mut Model, options: &Options, stats: &mut Stats) {
        model.compute(function, options);
        if self.add_preheaders(function, model) {
            model.compute(function, options);
        }
        let loops = &model.points.loops;
        let mut order: Vec<Loop> = loops.iter().collect();
        if order.is_empty() {
            return;
        }
        order.sort_by_key(|&id| std::cmp::Reverse(loops.depth(loops.header(id))));
        self.numbering.compute(function, model);
        self.accesses.reset();
        self.certain_in.clear();
        self.notes.clear();
        self.groups.clear();
        let merged_before = stats.merged;
        for id in order {
            if let Some(job) = model.has_effort_left().then(|| self.survey(function, model, id)).flatten() {
                self.find_candidates(function, model, job);
                self.hoist_candidates(function, model, job, stats);
            }
        }
        if stats.merged > merged_before {
            self.numbering.intersect_flags(function);
        }
        model.commit(function);
    }

    /// Splits the edge into each loop that is entered from one conditional branch and may have something to hoist.
    fn add_preheaders(&mut self, function: &mut Function, model: &Model) -> bool {
        let points = &model.points;
        self.edges.clear();
        for &block in points.cfg.reverse_postorder() {
            let Some(id) = points.loops.innermost(block) else { continue };
            let header = points.loops.header(id);
            let mut entries = points.cfg.predecessors(header).iter().filter(|&&it| !points.loops.contains(id, it));
            let (Some(&entry), None) = (entries.next(), entries.next()) else { continue };
            let is_outside = |def: Inst| !points.loops.contains(id, points.block_of(def));
            let is_invariant = |&inst: &Inst| {
                motion::operand_defs(function, model, inst).all(is_outside) && motion::is_movable(function, model, inst)
            };
            if function.successors(entry).len() > 1 && function[block].insts.iter().any(is_invariant) {
                self.edges.push((entry, header));
            }
        }
        self.edges.sort_unstable();
        self.edges.dedup();
        motion::split_edges(function, &self.edges)
    }

    /// Lists what is in a loop, and finds where to hoist it to.
    fn survey(&mut self, function: &Function, model: &mut Model, id: Loop) -> Option<Job> {
        let points = &model.points;
        let preheader = points.dominators.parent(points.loops.header(id))?;
        let point = points.bottom(function, preheader)?;
        let blocks = points.loops.blocks(id);
        self.body.clear();
        self.body.extend(blocks.iter().flat_map(|&block| &function[block].insts).filter(|&&it| points.is_present(it)));
        self.writers.clear();
        self.writers.extend(self.body.iter().filter(|&&inst| Behavior::of(function, inst).writes_memory()));

        if function.successors(preheader).eq([points.loops.header(id)]) {
            self.mark_certain_blocks(function, model, id, blocks);
        }
        let barrier = self.writers.iter().find(|&&inst| Behavior::of(function, inst) == Behavior::Barrier);
        let job = Job { id, point, first_barrier: barrier.map_or(Point::MAX, |&inst| points.sites[inst].point) };
        model.spend(self.body.len() + blocks.len());
        Some(job)
    }

    /// Follows the blocks in order for as long as control can only go forward within the loop. A block is passed for
    /// certain if no edge from before it goes beyond it.
    fn mark_certain_blocks(&mut self, function: &Function, model: &Model, id: Loop, blocks: &[Block]) {
        let start = |block: Block| model.points.span(block).start;
        let mut furthest = 0;
        for &block in blocks {
            if furthest <= start(block) {
                self.certain_in[block] = Some(id);
            }
            for next in function.successors(block) {
                if start(next) <= start(block) || !model.points.loops.contains(id, next) {
                    return;
                }
                furthest = furthest.max(start(next));
            }
        }
    }

    fn find_candidates(&mut self, function: &Function, model: &mut Model, job: Job) {
        self.candidates.clear();
        let saved_by = |model: &Model, inst: Inst| {
            let frequency = model.points.frequency_at(model.points.sites[inst].point);
            model.cost(function, inst) * (frequency - model.points.frequency_at(job.point))
        };
        for index in 0..self.body.len() {
            let inst = self.body[index];
            if let Some(number) = self.numbering.number(inst)
                && self.is_invariant(function, model, job, inst)
            {
                let chain = motion::operand_defs(function, model, inst).filter(|&def| self.is_marked(def, job));
                let benefit = saved_by(model, inst) + chain.map(|def| self.notes[def].benefit).fold(0.0, f32::max);
                self.notes[inst] = Note { invariant_in: Some(job.id), benefit, next_duplicate: None };
                self.groups[number] = match self.groups[number] {
                    Some((id, first, last)) if id == job.id => {
                        self.notes[last].next_duplicate = Some(inst);
                        Some((id, first, inst))
                    }
                    _ => Some((job.id, inst, inst)),
                };
            } else if !function.has(inst, Traits::DEBUG) {
                for def in virtual_uses(function, inst).filter_map(|reg| model.values[model.values[reg].root].def) {
                    let group = self.numbering.number(def).filter(|_| self.is_marked(def, job));
                    self.candidates.extend(group.and_then(|number| self.groups[number]).map(|group| (0.0, group.1)));
                }
            }
        }
        self.candidates.sort_unstable_by_key(|candidate| candidate.1);
        self.candidates.dedup();
        for (benefit, leader) in &mut self.candidates {
            let group = std::iter::successors(Some(*leader), |&inst| self.notes[inst].next_duplicate);
            *benefit = group.map(|inst| self.notes[inst].benefit - motion::copy_penalty(function, model, inst)).sum();
        }
        self.candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    }

    fn is_marked(&self, inst: Inst, job: Job) -> bool {
        self.notes[inst].invariant_in == Some(job.id)
    }

    fn is_invariant(&mut self, function: &Function, model: &mut Model, job: Job, inst: Inst) -> bool {
        let points = &model.points;
        // A def outside the loop dominates its header, so its point alone tells whether it comes in time.
        let is_available = |def: Inst| self.is_marked(def, job) || points.sites[def].point <= job.point;
        if !motion::operand_defs(function, model, inst).all(is_available)
            || !motion::may_clobber_at(function, model, inst, job.point)
        {
            return false;
        }
        let behavior = Behavior::of(function, inst);
        if behavior == Behavior::Pure {
            return true;
        }
        let memory = function.memory(inst);
        let cannot_fault = !memory.is_empty() && memory.iter().all(|access| function.is_dereferenceable(access));
        let is_certain =
            self.certain_in[points.block_of(inst)] == Some(job.id) && points.sites[inst].point < job.first_barrier;
        if !cannot_fault && !is_certain {
            return false;
        }
        model.spend(self.writers.len());
        behavior == Behavior::InvariantLoad
            || model.has_effort_left()
                && self.writers.iter().all(|&writer| self.accesses.are_apart(function, inst, writer, Runs::Any))
    }

    fn hoist_candidates(&mut self, function: &Function, model: &mut Model, job: Job, stats: &mut Stats) {
        for &(benefit, leader) in &self.candidates {
            if benefit <= 0.0 || !model.has_effort_left() {
                break;
            }
            let group = std::iter::successors(Some(leader), |&inst| self.notes[inst].next_duplicate);
            let mut group = group.filter(|&inst| model.points.is_present(inst)).collect::<Vec<_>>().into_iter();
            let Some(leader) = group.next() else { continue };
            let mut frequency = model.points.frequency_at(model.points.sites[leader].point);
            let mut penalty = motion::copy_penalty(function, model, leader);
            let (mut hoisted, mut merged) = (0, 0);
            self.chain.push(leader);
            while let Some(inst) = self.chain.pop() {
                if model.points.sites[inst].point > job.point {
                    model.relocate(function, inst, job.point);
                    self.chain.extend(motion::operand_defs(function, model, inst));
                    hoisted += 1;
                }
            }
            for duplicate in group {
                if model.points.is_present(duplicate) && model.can_replace(function, duplicate, leader) {
                    frequency += model.points.frequency_at(model.points.sites[duplicate].point);
                    penalty += motion::copy_penalty(function, model, duplicate);
                    motion::merge(function, model, duplicate, leader);
                    merged += 1;
                }
            }
            if model.keep_if(|effect| effect.overflow * COLD < frequency && motion::profit(effect) > penalty) {
                stats.hoisted += hoisted;
                stats.merged += merged;
            }
        }
    }
}
