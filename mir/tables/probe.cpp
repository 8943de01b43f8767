// Prints what LLVM's libraries know about a target, in the format of the `*.llvm` tables beside this file:
//
//     c++ probe.cpp $(llvm-config-22 --cxxflags --ldflags --libs) -o probe
//     ./probe mips-linux-gnu mips32r2 +fpxx,+nooddspreg > mips.llvm
//     ./probe aarch64-linux-gnu generic +neon > aarch64.llvm
//     ./probe powerpc64le-linux-gnu ppc64le +vsx > ppc64.llvm
//
// `mir/src/target/llvm_facts.rs` describes the rows.

#include <map>
#include <string>

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

static const TargetRegisterInfo *registers;
static const TargetInstrInfo *instructions;

static std::string name(MCRegister reg) { return StringRef(registers->getName(reg)).lower(); }

static std::string name(const TargetRegisterClass *regClass) {
  return StringRef(registers->getRegClassName(regClass)).lower();
}

static void printRegisters() {
  for (unsigned reg = 1; reg < registers->getNumRegs(); reg++) {
    if (registers->isArtificial(reg)) continue;
    unsigned bits = 0;
    for (const TargetRegisterClass *regClass : registers->regclasses()) {
      unsigned size = registers->getRegSizeInBits(*regClass).getKnownMinValue();
      if (regClass->contains(reg) && size > bits) bits = size;
    }
    outs() << "register " << name(reg) << ' ' << bits;
    for (MCSubRegIndexIterator part(reg, registers); part.isValid(); ++part)
      if (!registers->isArtificial(part.getSubReg()))
        outs() << ' ' << registers->getSubRegIndexName(part.getSubRegIndex()) << '=' << name(part.getSubReg());
    outs() << '\n';
  }
}

static void printClasses(const MachineFunction &function) {
  for (const TargetRegisterClass *regClass : registers->regclasses()) {
    unsigned bytes = registers->getSpillSize(*regClass);
    unsigned alignment = regClass->isAllocatable() ? registers->getSpillAlign(*regClass).value() : 1;
    outs() << "class " << name(regClass) << ' ' << bytes << ' ' << alignment << " |";
    ArrayRef<MCPhysReg> order = regClass->isAllocatable() ? regClass->getRawAllocationOrder(function) : ArrayRef<MCPhysReg>();
    for (MCPhysReg reg : order)
      if (!registers->isArtificial(reg)) outs() << ' ' << name(reg);
    outs() << " |";
    for (MCPhysReg reg : *regClass)
      if (!is_contained(order, reg) && !registers->isArtificial(reg)) outs() << ' ' << name(reg);
    outs() << " |";
    for (const TargetRegisterClass *other : registers->regclasses())
      if (regClass->hasSubClass(other)) outs() << ' ' << other->getID();
    outs() << '\n';
  }
}

static void printMasks() {
  for (auto [mask, maskName] : zip(registers->getRegMasks(), registers->getRegMaskNames())) {
    outs() << "mask " << StringRef(maskName).lower();
    for (unsigned reg = 1; reg < registers->getNumRegs(); reg++)
      if (!registers->isArtificial(reg) && !MachineOperand::clobbersPhysReg(mask, reg)) outs() << ' ' << name(reg);
    outs() << '\n';
  }
}

static std::string describe(const MCInstrDesc &opcode) {
  std::string row;
  raw_string_ostream out(row);
  const std::pair<bool, const char *> traits[] = {
      {opcode.mayLoad(), "load"},
      {opcode.mayStore(), "store"},
      {opcode.hasUnmodeledSideEffects(), "side-effects"},
      {opcode.isCall(), "call"},
      {opcode.isReturn(), "return"},
      {opcode.isBranch(), "branch"},
      {opcode.isIndirectBranch(), "indirect"},
      {opcode.isTerminator(), "terminator"},
      {opcode.isBarrier(), "barrier"},
      {opcode.isVariadic(), "variadic"},
      {opcode.isCommutable(), "commutable"},
      {opcode.isMetaInstruction(), "meta"},
      {opcode.mayRaiseFPException(), "fp-exception"},
      {opcode.isNotDuplicable(), "not-duplicable"},
      {instructions->getName(opcode.getOpcode()).starts_with("DBG_"), "debug"},
  };
  for (auto [holds, trait] : traits)
    if (holds) out << ' ' << trait;
  out << " | " << opcode.getNumDefs();
  for (unsigned at = 0; at < opcode.getNumOperands(); at++) {
    const TargetRegisterClass *regClass = instructions->getRegClass(opcode, at);
    out << ' ' << (opcode.getOperandConstraint(at, MCOI::EARLY_CLOBBER) >= 0 ? "!" : "");
    out << (regClass ? name(regClass) : "_");
    if (int def = opcode.getOperandConstraint(at, MCOI::TIED_TO); def >= 0) out << '=' << def;
  }
  for (ArrayRef<MCPhysReg> implicit : {opcode.implicit_defs(), opcode.implicit_uses()}) {
    out << " |";
    for (MCPhysReg reg : implicit) out << ' ' << name(reg);
  }
  return row;
}

static void printOpcodes() {
  std::map<std::string, std::string> namesByDescription;
  for (unsigned opcode = 0; opcode < instructions->getNumOpcodes(); opcode++)
    if (!instructions->get(opcode).isPreISelOpcode())
      namesByDescription[describe(instructions->get(opcode))] += " " + instructions->getName(opcode).str();
  for (const auto &[description, names] : namesByDescription) outs() << "opcodes" << description << " |" << names << '\n';
}

int main(int argc, char **argv) {
  if (argc != 4) return errs() << "usage: probe TRIPLE CPU FEATURES\n", 2;
  InitializeAllTargetInfos();
  InitializeAllTargets();
  InitializeAllTargetMCs();
  Triple triple(Triple::normalize(argv[1]));
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target) return errs() << error << '\n', 2;
  TargetMachine *machine = target->createTargetMachine(triple, argv[2], argv[3], TargetOptions(), Reloc::Static);

  LLVMContext context;
  Module module("probe", context);
  module.setDataLayout(machine->createDataLayout());
  FunctionType *type = FunctionType::get(Type::getVoidTy(context), false);
  MachineModuleInfo info(machine);
  MachineFunction &function =
      info.getOrCreateMachineFunction(*Function::Create(type, Function::ExternalLinkage, "f", module));
  registers = function.getSubtarget().getRegisterInfo();
  instructions = function.getSubtarget().getInstrInfo();

  outs() << "# What LLVM " << LLVM_VERSION_MAJOR << " knows about " << argv[1] << ". Printed by probe.cpp; do not edit.\n";
  printRegisters();
  printClasses(function);
  printMasks();
  printOpcodes();
}
