//! Moves definitions toward their uses: into colder blocks, out of loops, and down to blocks that run as often but
//! leave fewer values live on the way. Unused ones are deleted.
//!
//! Users are taken before their operands. An instruction goes to the coldest block on the dominator-tree path to its
//! uses, alone or together with the instructions that only it needs, if the pressure model says that this pays in
//! every set. A value that is wanted on one critical edge only has that edge split for it first.

use cranelift_entity::SecondaryMap;
use spillcheck_mir::{Block, Function, Inst, Opcode};

use crate::motion::{self, Accesses, Behavior, Runs};
use crate::pressure::{Effect, Model, Point, Role, virtual_defs};
use crate::{Options, Stats};

/// How many blocks an instruction is offered, and how many instructions move as one.
const MAX_DESTINATIONS: usize = 3;
const MAX_GROUP: usize = 16;

/// Frequencies this close are equal but for rounding.
const TOLERANCE: f32 = 1e-3;

#[derive(Default)]
pub struct Sink {
    accesses: Accesses,
    destinations: Vec<Block>,
    group: Vec<Inst>,
    /// The edges that some instruction would rather be on, each with what that saves.
    wishes: Vec<((Block, Block), f32)>,
    pending: Vec<Block>,
    visited: SecondaryMap<Block, u32>,
    stamp: u32,
}

impl Sink {
    pub fn run(&mut self, function: &mut Function, model: &mut Model, options: &Options, stats: &mut Stats) {
        self.sink_all(function, model, options, stats);
        let edges = self.edges_that_pay(function, model);
        if motion::split_edges(function, &edges) {
            self.sink_all(function, model, options, stats);
        }
    }

    fn sink_all(&mut self, function: &mut Function, model: &mut Model, options: &Options, stats: &mut Stats) {
        model.compute(function, options);
        self.accesses.reset();
        self.wishes.clear();
        self.visited.clear();
        self.stamp = 0;
        for index in (0..model.points.order().len()).rev() {
            let block = model.points.order()[index];
            for &inst in function[block].insts.iter().rev() {
                if !model.has_effort_left() || !motion::is_movable(function, model, inst) {
                    continue;
                }
                if motion::is_dead(function, model, inst) {
                    model.remove(function, inst);
                    stats.deleted += u32::from(model.keep_if(|_| true));
                } else if model.points.block_of(inst) == block {
                    stats.sunk += self.sink(function, model, inst);
                }
            }
        }
        model.commit(function);
    }

    /// Says how many instructions moved.
    fn sink(&mut self, function: &Function, model: &mut Model, inst: Inst) -> u32 {
        let Some(lowest) = lowest_block(function, model, inst) else { return 0 };
        self.find_destinations(model, model.points.block_of(inst), lowest);
        let mut moved = 0;
        for index in 0..self.destinations.len() {
            let point = model.points.top(function, self.destinations[index]);
            if moved == 0 && !function[self.destinations[index]].is_landing_pad {
                moved = self.try_sink(function, model, inst, point);
            }
        }
        self.note_wish(function, model, inst, lowest);
        moved
    }

    /// Lists the blocks from `lowest` up to `home` that run no more often than it: the coldest first, then the lowest.
    fn find_destinations(&mut self, model: &mut Model, home: Block, lowest: Block) {
        let points = &model.points;
        let path = std::iter::successors(Some(lowest), |&block| points.dominators.parent(block));
        self.destinations.clear();
        self.destinations.extend(path.take_while(|&block| block != home));
        let steps = self.destinations.len();
        self.destinations.retain(|&block| {
            points.loops.innermost(block).is_none_or(|id| points.loops.contains(id, home))
                && points.frequency(block) <= points.frequency(home) * (1.0 + TOLERANCE)
        });
        let coldness = |block: Block| (points.frequency(block) / points.frequency(home) / TOLERANCE).round() as u32;
        self.destinations.sort_by_key(|&block| coldness(block));
        self.destinations.truncate(MAX_DESTINATIONS);
        model.spend(steps);
    }

    /// Tries the instruction alone, and then with ever more of those that feed it.
    fn try_sink(&mut self, function: &Function, model: &mut Model, inst: Inst, point: Point) -> u32 {
        if !self.may_sink(function, model, inst, point) {
            return 0;
        }
        let home = model.points.block_of(inst);
        let slack = TOLERANCE * model.points.frequency(home);
        let (is_in_loop, is_free) = (model.points.loops.depth(home) > 0, has_lasting_operands(function, model, inst));
        let pays = |effect: &Effect| {
            let profit = motion::profit(effect);
            let is_harmless = effect.overflow == 0.0 && (is_in_loop || !effect.lengthens);
            is_free && effect.overflow == 0.0
                || profit > slack && effect.overflow <= effect.gain + effect.relief
                || profit >= -slack && is_harmless
        };
        self.group.clear();
        self.group.push(inst);
        let mut searched = 0;
        while searched < self.group.len() {
            self.group.iter().for_each(|&member| model.relocate(function, member, point));
            let size = self.group.len();
            self.add_feeders(function, model, searched, point);
            if model.keep_if(pays) {
                return size as u32;
            }
            searched = size;
        }
        0
    }

    /// Adds the defs that the members from `first` on use, if all their uses are now at or below the point.
    fn add_feeders(&mut self, function: &Function, model: &mut Model, first: usize, point: Point) {
        let destination = model.points.at(point).block;
        let home = model.points.at(model.points.sites[self.group[0]].home).block;
        let feeders: smallvec::SmallVec<[Inst; 8]> =
            self.group[first..].iter().flat_map(|&member| motion::operand_defs(function, model, member)).collect();
        for def in feeders {
            let is_below = |block: Block| model.points.dominators.dominates(destination, block);
            if self.group.len() < MAX_GROUP
                && !self.group.contains(&def)
                && motion::is_movable(function, model, def)
                && model.points.block_of(def) == home
                && lowest_block(function, model, def).is_some_and(is_below)
                && self.may_sink(function, model, def, point)
            {
                self.group.push(def);
            }
        }
    }

    fn may_sink(&mut self, function: &Function, model: &mut Model, inst: Inst, point: Point) -> bool {
        let needs_memory = match Behavior::of(function, inst) {
            Behavior::InvariantLoad => !function.memory(inst).iter().all(|access| function.is_dereferenceable(access)),
            behavior => behavior == Behavior::Load,
        };
        motion::may_clobber_at(function, model, inst, point)
            && (!needs_memory || self.is_memory_unchanged(function, model, inst, point))
    }

    /// Whether no path from a load to the top of a block that it dominates can write or free what it reads. Walking
    /// back over predecessors sees every such path, also those that go around a cycle through that block.
    fn is_memory_unchanged(&mut self, function: &Function, model: &mut Model, load: Inst, point: Point) -> bool {
        let home = model.points.block_of(load);
        self.stamp += 1;
        self.pending.clear();
        self.pending.extend(model.points.cfg.predecessors(model.points.at(point).block));
        while let Some(block) = self.pending.pop() {
            if std::mem::replace(&mut self.visited[block], self.stamp) == self.stamp {
                continue;
            }
            let mut passed = function[block].insts.iter().rev().take_while(|&&inst| inst != load);
            let mut steps = 1;
            let interferes = passed.any(|&inst| {
                steps += 1;
                Behavior::of(function, inst).writes_memory()
                    && !self.accesses.are_apart(function, load, inst, Runs::Any)
            });
            model.spend(steps);
            if interferes {
                return false;
            }
            if block != home {
                self.pending.extend(model.points.cfg.predecessors(block));
            }
        }
        true
    }

    /// Notes an instruction that stands before a conditional branch, and is only wanted on one of its edges.
    fn note_wish(&mut self, function: &Function, model: &Model, inst: Inst, lowest: Block) {
        let points = &model.points;
        let from = points.block_of(inst);
        if function.successors(from).len() < 2 {
            return;
        }
        let is_only_entry = |to: Block| {
            let mut others = points.cfg.predecessors(to).iter().filter(|&&other| other != from);
            others.all(|&other| points.dominators.dominates(to, other))
        };
        let is_wanted_on = |&to: &Block| {
            let is_incoming = |(user, role): (Inst, Role)| role == Role::Incoming(from) && points.block_of(user) == to;
            points.cfg.predecessors(to).len() > 1
                && (uses(function, model, inst).all(is_incoming)
                    || to != from && points.dominators.dominates(to, lowest) && is_only_entry(to))
        };
        if let Some(to) = function.successors(from).find(is_wanted_on) {
            let chain = motion::operand_defs(function, model, inst).filter(|&def| {
                points.block_of(def) == from
                    && virtual_defs(function, def).all(|reg| model.values[reg].uses == 1)
                    && motion::is_movable(function, model, def)
            });
            self.wishes.push(((from, to), chain.chain([inst]).map(|it| model.cost(function, it)).sum()));
        }
    }

    /// An edge pays if the instructions that the other edges are spared outweigh the jump that its block may need.
    fn edges_that_pay(&mut self, function: &Function, model: &Model) -> Vec<(Block, Block)> {
        self.wishes.sort_by_key(|wish| wish.0);
        let pays = |wishes: &&[((Block, Block), f32)]| {
            let (from, to) = wishes[0].0;
            let taken = model.points.frequencies.of_edge(function, from, to) / model.points.frequency(from);
            wishes.iter().map(|wish| wish.1).sum::<f32>() * (1.0 - taken) > taken
        };
        self.wishes.chunk_by(|a, b| a.0 == b.0).filter(pays).map(|wishes| wishes[0].0).collect()
    }
}

fn uses<'a>(function: &'a Function, model: &'a Model, inst: Inst) -> impl Iterator<Item = (Inst, Role)> + 'a {
    let mentions = virtual_defs(function, inst).flat_map(|reg| model.values.mentions(reg));
    mentions.filter(move |it| it.inst != inst && model.points.is_present(it.inst)).map(|it| (it.inst, it.role))
}

/// The lowest block that dominates all uses of an instruction's results.
fn lowest_block(function: &Function, model: &Model, inst: Inst) -> Option<Block> {
    let points = &model.points;
    let block_of = |(user, role)| if let Role::Incoming(block) = role { block } else { points.block_of(user) };
    let mut blocks = uses(function, model, inst).map(block_of);
    blocks.next().and_then(|first| blocks.try_fold(first, |a, b| points.dominators.common(a, b)))
}

/// Whether an instruction is in a loop, and each of its operands is defined outside it or is a PHI of its header.
/// The register of such an operand is taken throughout the loop anyway.
fn has_lasting_operands(function: &Function, model: &Model, inst: Inst) -> bool {
    let points = &model.points;
    points.loops.innermost(points.block_of(inst)).is_some_and(|id| {
        motion::operand_defs(function, model, inst).all(|def| {
            let block = points.block_of(def);
            !points.loops.contains(id, block) || block == points.loops.header(id) && function[def].opcode == Opcode::PHI
        })
    })
}
