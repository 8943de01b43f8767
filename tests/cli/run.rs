use crate::{Folder, mips, spillcheck};

const COUNTDOWN: &str = "$v0 = ADDiu $zero, 0; bb.1:; $v0 = ADDu $v0, $a0; $a0 = ADDiu $a0, -1;
    BNE $a0, $zero, %bb.1, implicit-def dead $at; bb.2:; RetRA implicit $v0";

#[test]
fn prints_the_result_and_a_trace() {
    let folder = Folder::default();
    let file = folder.write("f.mir", mips("f", COUNTDOWN));
    assert_eq!(spillcheck(&["run", &file, "--args", "4"]).stdout, "returns $v0 = 10\n");
    assert_eq!(spillcheck(&["run", &file, "--args", "0x10", "--json"]).json()[0]["results"][0], 136);
    let trace = spillcheck(&["run", &file, "--args", "2", "--trace"]).stdout;
    let effects: Vec<_> = trace.lines().filter_map(|line| Some(line.split_once(" ; ")?.1)).collect();
    assert_eq!(effects, ["$v0 = 0", "$v0 = 2", "$a0 = 1", "taken", "$v0 = 3", "$a0 = 0", "not taken"]);
}

#[test]
fn the_status_tells_a_fault_from_the_step_limit() {
    let folder = Folder::default();
    let endless = spillcheck(&["run", &folder.write("f.mir", mips("f", COUNTDOWN)), "--args", "-1", "--steps", "100"]);
    assert_eq!(endless.status, 3);
    let fault = spillcheck(&["run", &folder.write("g.mir", mips("g", "$v0 = LW $a0, 4; RetRA")), "--args", "0"]);
    assert_eq!((fault.status, fault.stdout), (1, format!("faults at address 0x4\n  at {}:6\n", folder.path("g.mir"))));
}
