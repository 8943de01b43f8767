//! Where each set of joined registers is live, and with which value.
//!
//! A set is a few sorted runs of segments, each at most half as long as the one before it. So a small set is checked
//! against a huge one, and joined to it, in about its own time.

use std::ops::Range;

use smallvec::SmallVec;

use crate::numbering::Point;

#[derive(Clone, Copy)]
pub(super) struct ValueSegment {
    pub start: Point,
    pub end: Point,
    /// Two segments with one number hold the same bits wherever both are live.
    pub value: u32,
}

#[derive(Clone, Default)]
pub(super) struct LiveSet {
    runs: SmallVec<[Range<u32>; 2]>,
}

impl LiveSet {
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len()).sum()
    }
}

#[derive(Default)]
pub(super) struct LiveSets {
    segments: Vec<ValueSegment>,
}

impl LiveSets {
    pub fn clear(&mut self) {
        self.segments.clear();
    }

    /// The segments must be sorted and must not overlap.
    pub fn add(&mut self, segments: impl Iterator<Item = ValueSegment>) -> LiveSet {
        let start = self.segments.len();
        segments.for_each(|segment| self.append(start, segment));
        LiveSet { runs: std::iter::once(start as u32..self.segments.len() as u32).collect() }
    }

    pub fn interfere(&self, a: &LiveSet, b: &LiveSet) -> bool {
        let (small, large) = if a.len() <= b.len() { (a, b) } else { (b, a) };
        small.runs.iter().any(|small| large.runs.iter().any(|large| clash(self.run(small), self.run(large))))
    }

    /// The sets must not interfere.
    pub fn join(&mut self, set: &mut LiveSet, other: LiveSet) {
        set.runs.extend(other.runs);
        set.runs.sort_unstable_by_key(|run| std::cmp::Reverse(run.len()));
        while let Some(at) = (1..set.runs.len()).rfind(|&at| 2 * set.runs[at].len() + 8 > set.runs[at - 1].len()) {
            let shorter = set.runs.remove(at);
            set.runs[at - 1] = self.merge(set.runs[at - 1].clone(), shorter);
        }
    }

    fn run(&self, run: &Range<u32>) -> &[ValueSegment] {
        &self.segments[run.start as usize..run.end as usize]
    }

    fn merge(&mut self, mut a: Range<u32>, mut b: Range<u32>) -> Range<u32> {
        let start = self.segments.len();
        loop {
            let head = |run: &Range<u32>| self.run(run).first().map_or(Point::MAX, |segment| segment.start);
            let Some(next) = (if head(&a) <= head(&b) { a.next() } else { b.next() }) else { break };
            self.append(start, self.segments[next as usize]);
        }
        start as u32..self.segments.len() as u32
    }

    #[inline]
    fn append(&mut self, run_start: usize, segment: ValueSegment) {
        match self.segments[run_start..].last_mut() {
            Some(last) if last.value == segment.value && last.end >= segment.start => {
                last.end = last.end.max(segment.end)
            }
            _ => self.segments.push(segment),
        }
    }
}

fn clash(small: &[ValueSegment], mut large: &[ValueSegment]) -> bool {
    small.iter().any(|segment| {
        large = &large[large.partition_point(|other| other.end <= segment.start)..];
        large.iter().take_while(|other| other.start < segment.end).any(|other| other.value != segment.value)
    })
}
