//! What the generator promises: valid, terminating, well-defined functions of the right size, with every opcode and
//! every shape.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

use arbitrary::Unstructured;
use spillcheck_alloc_core::{Pass, Pipeline};
use spillcheck_fuzz::{Generator, Mutator, Settings, Shapes, input, seed_from};
use spillcheck_interp::{Ending, Machine, Side};
use spillcheck_mir::check::Checker;
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::semantics::{Caveats, Role};
use spillcheck_mir::target::OperandKind;
use spillcheck_mir::{Form, Function, Module, Target, Traits};

const FORMS: [Form; 3] = [Form::Ssa, Form::Coalesced, Form::Allocated];

fn targets() -> impl Iterator<Item = &'static Target> {
    Target::all().into_iter().chain(["mipsel", "powerpc64"].map(|triple| Target::for_triple(triple).unwrap()))
}

fn functions(target: &'static Target, settings: Settings, count: u64) -> impl Iterator<Item = Function> {
    let mut generator = Generator::new(target);
    (0..count).map(move |seed| generator.from_seed(seed, &settings))
}

#[derive(Default)]
struct Inspector {
    checker: Checker,
    lowerer: Lowerer,
    program: Program,
    machine: Machine,
}

impl Inspector {
    fn assert_sound(&mut self, function: &Function) {
        if let Err(violation) = self.checker.check(function) {
            panic!("{}\n{function}", violation.describe(function));
        }
        self.lowerer.lower(function, &mut self.program).unwrap_or_else(|error| panic!("{error}\n{function}"));
        let mut session = self.machine.load(Lowered { function, program: &self.program });
        // One recipe hands an undefined value to an exclusive store, and then overwrites it.
        let may_show_undefined = function.code().any(|inst| function.opcode(inst).name == "STXRX");
        for index in 0..4 {
            let input = input(function.target, 1, index);
            let run = session.run(Side::Before, &input);
            let is_defined = !run.observes_undefined || may_show_undefined;
            let (ending, last) =
                (run.ending, self.program.origins[run.last_op].map(|inst| function.show_inst(inst).to_string()));
            assert!(
                matches!(ending, Ending::Returned | Ending::Trapped) && is_defined,
                "{ending:?} at {last:?} on {}\n{function}",
                input.show(function.target)
            );
        }
    }
}

#[test]
fn functions_are_valid_terminate_and_are_well_defined() {
    let mut inspector = Inspector::default();
    for (target, form) in targets().flat_map(|target| FORMS.map(|form| (target, form))) {
        let settings = Settings { form, unspillable: true, ..Settings::default() };
        functions(target, settings, 700).for_each(|function| inspector.assert_sound(&function));
    }
}

#[test]
fn so_is_the_function_of_any_string_of_bytes() {
    let mut inspector = Inspector::default();
    for target in Target::all() {
        let mut generator = Generator::new(target);
        for (byte, length) in (0..=255).step_by(5).flat_map(|byte| [0, 1, 120, 20_000].map(|length| (byte, length))) {
            let settings = Settings { form: FORMS[usize::from(byte) % 3], ..Settings::default() };
            inspector.assert_sound(&generator.from_bytes(&mut Unstructured::new(&vec![byte; length]), &settings));
        }
    }
}

#[test]
fn sizes_are_within_the_range() {
    for (target, form) in Target::all().into_iter().flat_map(|target| FORMS.map(|form| (target, form))) {
        for size in [3..=3, 4..=9, 30..=30, 50..=200, 3000..=3100] {
            // Allocation adds and removes instructions, so it cannot hit one number.
            if form == Form::Allocated && size.start() == size.end() {
                continue;
            }
            let count = 40_000 / (*size.end() as u64).max(400) / 4;
            for function in functions(target, Settings { size: size.clone(), form, ..Settings::default() }, count) {
                assert!(size.contains(&function.inst_count()) && function.form == form, "{size:?}\n{function}");
            }
        }
    }
}

#[test]
fn every_ordinary_opcode_and_every_shape_comes_up() {
    let mut shapes = Shapes::empty();
    for target in Target::all() {
        let (mut generator, mut seen) = (Generator::new(target), BTreeSet::new());
        for seed in 0..4000 {
            let form = FORMS[seed as usize % 2];
            let function = generator.from_seed(seed, &Settings { form, unspillable: true, ..Settings::default() });
            seen.extend(function.code().map(|inst| function.opcode(inst).name));
            shapes |= generator.shapes();
        }
        let ordinary = target.opcodes.values().filter(|data| {
            let is_usable = |caveats: Caveats| !caveats.intersects(Caveats::SPECIAL | Caveats::EXTENSION);
            // Only an unmodelled comparison sets MIPS's floating-point conditions.
            let reads_fcc =
                data.signature.operands.iter().any(|rule| target.class("fcc").map(OperandKind::Reg) == Some(rule.kind));
            !reads_fcc
                && data.model.is_some_and(|model| {
                    is_usable(model.caveats) && !matches!(model.role, Role::Address | Role::Marker)
                })
        });
        let missing: Vec<_> = ordinary.map(|data| data.name).filter(|name| !seen.contains(name)).collect();
        assert_eq!(missing, [""; 0], "{target:?}");
    }
    assert_eq!(shapes, Shapes::all());
}

#[test]
fn nearly_every_value_reaches_something_observable() {
    for target in Target::all() {
        let (mut all, mut observed) = (0, 0);
        for function in functions(target, Settings::default(), 200) {
            let virtuals = |inst, is_def| {
                function
                    .registers(inst)
                    .filter(move |operand| operand.is_def() == is_def)
                    .filter_map(|operand| operand.reg.virt())
            };
            let (mut needed, mut count) = (BTreeSet::new(), None);
            let code: Vec<_> = function.code().collect();
            while count.replace(needed.len()) != Some(needed.len()) {
                for &inst in code.iter().rev() {
                    let is_root = function.has(inst, Traits::STORE | Traits::TERMINATOR | Traits::SIDE_EFFECTS)
                        || virtuals(inst, true).next().is_none();
                    if is_root || virtuals(inst, true).any(|reg| needed.contains(&reg)) {
                        needed.extend(virtuals(inst, false));
                    }
                }
            }
            all += code.iter().flat_map(|&inst| virtuals(inst, true)).count();
            observed += needed.len();
        }
        assert!(observed * 100 >= all * 90, "{target:?}: {observed} of {all}");
    }
}

fn assert_llc_accepts(target: &'static Target, mut functions: Vec<Function>) {
    functions.iter_mut().enumerate().for_each(|(index, function)| function.name = format!("f{index}"));
    let mut file = tempfile::Builder::new().suffix(".mir").tempfile().unwrap();
    file.write_all(Module::new(target, functions).to_string().as_bytes()).unwrap();
    let output = Command::new("llc-22")
        .args(["-run-pass=none", "-o", "/dev/null"])
        .arg(file.path())
        .output()
        .expect("llc-22 is installed");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}", &complaint[complaint.find("*** Bad").unwrap_or(0)..]);
}

#[test]
fn llc_accepts_each_form_before_and_after_allocation() {
    for (target, form) in Target::all().into_iter().flat_map(|target| FORMS.map(|form| (target, form))) {
        let mut pipeline = Pipeline::default();
        let mut all: Vec<_> = functions(target, Settings { form, ..Settings::default() }, 100).collect();
        for mut function in all.clone().into_iter().filter(|_| form != Form::Allocated) {
            pipeline.run(&mut function, &[Pass::Regalloc]).unwrap();
            all.push(function);
        }
        assert_llc_accepts(target, all);
    }
}

#[test]
fn mutants_differ_and_stay_valid() {
    let mut mutator = Mutator::default();
    for (target, form) in Target::all().into_iter().flat_map(|target| FORMS.map(|form| (target, form))) {
        let originals: Vec<_> =
            functions(target, Settings { form, ..Settings::default() }, 40).map(|f| seed_from(&f).unwrap()).collect();
        let mutants: Vec<_> =
            originals.iter().zip(0..).map(|(original, seed)| mutator.mutate(original, seed)).collect();
        let changed = originals.iter().zip(&mutants).filter(|(a, b)| a.to_string() != b.to_string()).count();
        assert!(changed >= 30, "{target:?} {form:?}: {changed}");
        assert_llc_accepts(target, mutants);
    }
}
