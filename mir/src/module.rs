//! A MIR file: machine functions, and the IR module that they belong to.

use std::sync::Arc;

use crate::ir::IrModule;
use crate::{Function, Target};

/// [`Module::parse`] reads one, and its `Display` prints a file that llc reads with no flags.
#[derive(Clone, Debug)]
pub struct Module {
    pub target: &'static Target,
    pub triple: String,
    pub functions: Vec<Function>,
    pub unread: Vec<Unread>,
    pub(crate) ir: Option<Arc<IrModule>>,
}

/// A function that a [`Function`] cannot hold. It is kept as text, and printed back in its place.
#[derive(Clone, Debug)]
pub struct Unread {
    pub name: String,
    /// What stood in the way, such as "a custom register mask".
    pub construct: String,
    pub line: u32,
    pub(crate) text: String,
    /// How many functions were read before it.
    pub(crate) position: usize,
}

impl Module {
    /// A module without IR. Printing makes up a stub for each function and global.
    pub fn new(target: &'static Target, functions: Vec<Function>) -> Self {
        Module { target, triple: target.triple.to_owned(), functions, unread: Vec::new(), ir: None }
    }

    /// A module with this one's IR and other machine functions.
    #[must_use]
    pub fn with_functions(&self, functions: Vec<Function>) -> Self {
        Module { triple: self.triple.clone(), ir: self.ir.clone(), ..Module::new(self.target, functions) }
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// The IR module, as a `.ll` file would have it.
    pub fn ir_text(&self) -> Option<&str> {
        self.ir.as_deref().map(IrModule::text)
    }

    /// Replaces the IR that is printed, or with `None` asks for stubs. The functions keep the facts that they have.
    pub fn set_ir_text(&mut self, text: Option<&str>) {
        self.ir = text.map(|text| Arc::new(IrModule::new(text.to_owned())));
    }
}

impl Function {
    /// A file of this function alone, with the IR that it was read with, or else with stubs.
    pub fn to_mir(&self) -> String {
        let mut module = Module::new(self.target, vec![self.clone()]);
        module.ir = self.facts.ir.clone();
        module.to_string()
    }
}
