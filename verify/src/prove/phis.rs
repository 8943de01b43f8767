//! Decides where the cells of one side need PHIs: on the iterated dominance frontier of their writes, where they are
//! live. Cells are handled 64 at a time, as the bits of a word.

use cranelift_entity::EntityRef;
use spillcheck_mir::Cell;
use spillcheck_mir::cfg::Lists;
use spillcheck_mir::lower::{Lowered, Op};

use super::graph::{Graph, NodeId};
use super::product::Product;
use super::runs::Piece;
use super::widen;

/// What one node does with the cells of one word.
#[derive(Clone, Copy, Default)]
struct Touch {
    written: u64,
    /// Read before they are written.
    exposed: u64,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    written: u64,
    live_in: u64,
    phis: u64,
}

#[derive(Default)]
pub struct Phis {
    /// The cells that have a PHI, by node.
    cells: Lists<u32>,
    /// For each word, the cells that some operation reads.
    read: Vec<u64>,
    /// For each word, the cells that some node reads before it writes them.
    exposed: Vec<u64>,
    in_node: Vec<Touch>,
    touched_words: Vec<usize>,
    touches: Vec<(usize, (NodeId, Touch))>,
    by_word: Lists<(NodeId, Touch)>,
    flows: Vec<Flow>,
    dirty: Vec<NodeId>,
    worklist: Vec<NodeId>,
    placed: Vec<(usize, u32)>,
}

impl Phis {
    pub fn at(&self, node: NodeId) -> &[u32] {
        self.cells.get(node.index())
    }

    /// The cells that some operation reads, as words of bits.
    pub fn read(&self) -> &[u64] {
        &self.read
    }

    /// Returns false if the PHIs would have more than `most_inputs` inputs between them.
    #[must_use]
    pub fn compute(&mut self, product: &Product, side: usize, lowered: Lowered, most_inputs: usize) -> bool {
        let words = lowered.program.cell_count().div_ceil(64).max(spillcheck_mir::target::CellSet::CAPACITY / 64);
        for bits in [&mut self.read, &mut self.exposed] {
            bits.clear();
            bits.resize(words, 0);
        }
        self.in_node.resize(words, Touch::default());
        self.touches.clear();
        for node in product.nodes.keys() {
            let Some(run) = product.run(node, side) else { continue };
            product.sides[side].pieces(run).iter().for_each(|piece| self.scan(lowered, piece));
            for word in self.touched_words.drain(..) {
                let touch = std::mem::take(&mut self.in_node[word]);
                self.exposed[word] |= touch.exposed;
                self.touches.push((word, (node, touch)));
            }
        }
        self.by_word.fill(words, self.touches.iter().copied());
        self.flows.clear();
        self.flows.resize(product.graph.len(), Flow::default());
        self.placed.clear();
        let mut inputs = 0;
        for word in 0..(lowered.program.first_constant as usize).div_ceil(64) {
            let known = self.placed.len();
            self.place(&product.graph, word);
            inputs += self.placed[known..]
                .iter()
                .map(|&(join, _)| product.graph.predecessors(NodeId::new(join)).len())
                .sum::<usize>();
            if inputs > most_inputs {
                return false;
            }
        }
        self.cells.fill(product.graph.len(), self.placed.iter().copied());
        true
    }

    #[inline]
    fn touch(&mut self, word: usize) -> &mut Touch {
        let touch = &mut self.in_node[word];
        if touch.written | touch.exposed == 0 {
            self.touched_words.push(word);
        }
        touch
    }

    #[inline]
    fn note_read(&mut self, cell: Cell) {
        let (word, bit) = (cell.index() / 64, 1 << (cell.index() % 64));
        self.read[word] |= bit;
        let touch = self.touch(word);
        touch.exposed |= bit & !touch.written;
    }

    #[inline]
    fn note_write(&mut self, cell: Cell) {
        self.touch(cell.index() / 64).written |= 1 << (cell.index() % 64);
    }

    fn scan(&mut self, Lowered { function, program }: Lowered, piece: &Piece) {
        let ops = match piece {
            Piece::Ops(ops) => &program.ops[widen(ops)],
            &Piece::Moves(edge) => {
                program.moves(edge).iter().for_each(|copy| self.note_read(copy.src));
                program.moves(edge).iter().for_each(|copy| self.note_write(copy.dst));
                return;
            }
        };
        for op in ops {
            match *op {
                Op::Compute { dst, args, .. } => {
                    args.into_iter().for_each(|cell| self.note_read(cell));
                    self.note_write(dst);
                }
                Op::Load { dst, base, offset, .. } => {
                    [base, offset].into_iter().for_each(|cell| self.note_read(cell));
                    self.note_write(dst);
                }
                Op::Store { value, base, offset, .. } => {
                    [value, base, offset].into_iter().for_each(|cell| self.note_read(cell));
                }
                Op::Event(event) => {
                    program.inputs(event).iter().for_each(|port| self.note_read(port.cell));
                    if let Some(mask) = program.events[event].clobbers {
                        let words = function.target[mask].clobbered.words().into_iter().enumerate();
                        words.filter(|&(_, bits)| bits != 0).for_each(|(word, bits)| self.touch(word).written |= bits);
                    }
                    program.outputs(event).iter().for_each(|port| self.note_write(port.cell));
                }
                Op::TrapIf { condition: cell } | Op::Branch { condition: cell, .. } => self.note_read(cell),
                Op::Indirect { address, .. } => self.note_read(address),
                Op::Jump(_) | Op::Unreachable => {}
            }
        }
    }

    fn place(&mut self, graph: &Graph, word: usize) {
        let touches = self.by_word.get(word);
        // A cell that is never written, or never read across nodes, needs no PHI.
        let wanted = self.exposed[word] & touches.iter().fold(0, |all, (_, touch)| all | touch.written);
        if wanted == 0 {
            return;
        }
        for &(node, touch) in touches {
            self.flows[node.index()] =
                Flow { written: touch.written & wanted, live_in: touch.exposed & wanted, phis: 0 };
            self.dirty.push(node);
        }

        self.worklist.extend(&self.dirty);
        while let Some(node) = self.worklist.pop() {
            let live = self.flows[node.index()].live_in;
            for &predecessor in graph.predecessors(node) {
                let flow = &mut self.flows[predecessor.index()];
                if live & !(flow.written | flow.live_in) != 0 {
                    if flow.live_in == 0 {
                        self.dirty.push(predecessor);
                    }
                    flow.live_in |= live & !flow.written;
                    self.worklist.push(predecessor);
                }
            }
        }

        self.worklist.extend(touches.iter().map(|&(node, _)| node));
        while let Some(node) = self.worklist.pop() {
            let Flow { written, phis, .. } = self.flows[node.index()];
            for &join in graph.frontier(node) {
                let flow = &mut self.flows[join.index()];
                let new = (written | phis) & flow.live_in & !flow.phis;
                if new != 0 {
                    flow.phis |= new;
                    self.placed.extend(cells_of(word, new).map(|cell| (join.index(), cell as u32)));
                    self.worklist.push(join);
                }
            }
        }
        self.dirty.drain(..).for_each(|node| self.flows[node.index()] = Flow::default());
    }
}

/// The cells for which the bits of a word stand.
pub fn cells_of(word: usize, bits: u64) -> impl Iterator<Item = usize> {
    let remaining = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
    remaining.take_while(|&bits| bits != 0).map(move |bits| 64 * word + bits.trailing_zeros() as usize)
}
