//! Disjoint sets of small integers.

#[derive(Default)]
pub(crate) struct UnionFind {
    parents: Vec<u32>,
}

impl UnionFind {
    pub fn reset(&mut self, len: usize) {
        self.parents.clear();
        self.parents.extend(0..len as u32);
    }

    #[inline]
    pub fn find(&mut self, mut member: usize) -> usize {
        while self.parents[member] as usize != member {
            self.parents[member] = self.parents[self.parents[member] as usize];
            member = self.parents[member] as usize;
        }
        member
    }

    /// Makes each member's parent its root.
    pub fn flatten(&mut self) {
        (0..self.parents.len()).for_each(|member| self.parents[member] = self.find(member) as u32);
    }

    #[inline]
    pub fn parent(&self, member: usize) -> usize {
        self.parents[member] as usize
    }

    /// Both must be roots. The first stays one.
    #[inline]
    pub fn attach(&mut self, root: usize, other: usize) {
        self.parents[other] = root as u32;
    }
}
