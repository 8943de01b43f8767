//! What the IR is taken to say about pairs of accesses, and what it is not.

use spillcheck_mir::ir::{Extension, FactKind as Fact};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, MemOperand, Module, Name};

const IR: &str = r#"--- |
  target triple = "aarch64-linux-gnu"
  %pair = type { i8, i32, [4 x i64] }
  @a = global %pair zeroinitializer, align 8
  @b = global [100 x i32] zeroinitializer
  @small = global i32 0
  @table = constant [4 x i32] zeroinitializer
  @other_name = alias i32, ptr @b
  @weak = extern_weak global i32
  declare void @keep(ptr)
  declare void @borrow(ptr captures(none))
  declare noalias ptr @malloc(i64)
  declare signext i16 @short()

  define void @f(ptr %p, ptr %q, ptr noalias %only, i64 %n, i8 zeroext %byte) {
  entry:
    %private = alloca [8 x i32]
    %public = alloca [8 x i32]
    %inside = getelementptr i8, ptr %public, i64 4
    %early = load ptr, ptr %p
    call void @borrow(ptr %private)
    call void @keep(ptr %inside)
    call void @llvm.experimental.noalias.scope.decl(metadata !13)
    %heap = call ptr @malloc(i64 8)
    %loaded = load ptr, ptr %p
    %field = getelementptr inbounds %pair, ptr %p, i64 0, i32 1
    %element = getelementptr inbounds %pair, ptr %p, i64 0, i32 2, i64 1
    %wide = zext i8 %byte to i64
    %bounded = getelementptr i8, ptr %p, i64 %wide
    %either = select i1 true, ptr @a, ptr %private
    br label %loop
  loop:
    %i = phi i64 [ 0, %entry ], [ %next, %loop ]
    %walker = phi ptr [ @b, %entry ], [ %ahead, %loop ]
    call void @llvm.experimental.noalias.scope.decl(metadata !15)
    %next = add i64 %i, 1
    %ahead = getelementptr i8, ptr %walker, i64 4
    %this = getelementptr i32, ptr %p, i64 %i
    %following = getelementptr i32, ptr %p, i64 %next
    %even = getelementptr i64, ptr %p, i64 %i
    %any = getelementptr i64, ptr %p, i64 %n
    %late = load ptr, ptr %p
    store ptr %heap, ptr %p
    br label %loop
  }
  !0 = !{!"root"}
  !1 = !{!"char", !0, i64 0}
  !2 = !{!"int", !1, i64 0}
  !3 = !{!"float", !1, i64 0}
  !4 = !{!"two", !2, i64 0, !2, i64 4}
  !5 = !{!1, !1, i64 0}
  !6 = !{!2, !2, i64 0}
  !7 = !{!3, !3, i64 0}
  !8 = !{!4, !2, i64 0}
  !9 = !{!4, !2, i64 4}
  !11 = distinct !{!11, !"domain"}
  !12 = distinct !{!12, !11}
  !13 = !{!12}
  !14 = distinct !{!14, !11}
  !15 = !{!14}
  !16 = !{!12, !14}
---
name: f
stack: [{ id: 0, size: 32 }, { id: 1, size: 32, name: public }]
fixedStack: [{ id: 0, size: 8, offset: 0 }, { id: 1, size: 4, offset: 4 }, { id: 2, size: 4, offset: 8, isImmutable: true }]
body: |
  bb.0:
"#;

/// A store into one place and a load from another.
fn accesses(store: &str, load: &str) -> (Function, MemOperand, MemOperand) {
    let text = format!("{IR}    KILL :: (store (s32) into {store}), (load (s32) from {load})");
    let function = Module::parse(&text, ParseOptions::default()).unwrap().functions.remove(0);
    let [store, load] = *function.memory(function.code().next().unwrap()) else { panic!("expected two accesses") };
    (function, store, load)
}

#[test]
fn facts_that_hold_in_any_iteration() {
    let cases = [
        ("@a", "@b", Some(Fact::Globals)),
        ("@b", "@other_name", None),
        ("@b + 4", "`ptr getelementptr (i32, ptr @b, i64 1)`", None),
        ("@b", "`ptr getelementptr (i32, ptr @b, i64 1)`", Some(Fact::Offsets)),
        ("@a", "%ir.walker", Some(Fact::Globals)),
        ("@b + 40", "%ir.walker", None),
        ("%ir.p", "%ir.q", None),
        ("%ir.p", "@a", None),
        ("%ir.field", "@small", Some(Fact::DistinctObjects)),
        ("%ir.p", "@small", None),
        ("%ir.p", "@table", Some(Fact::Invariant)),
        ("%ir.p", "%ir.only", Some(Fact::NoaliasArgument)),
        ("%ir.p", "%ir.public", Some(Fact::DistinctObjects)),
        ("%ir.p", "%ir.heap", Some(Fact::DistinctObjects)),
        ("%ir.private", "%ir.inside", Some(Fact::StackObjects)),
        ("%ir.loaded", "%ir.private", Some(Fact::NonEscaping)),
        ("%ir.loaded", "%ir.public", None),
        ("%ir.early", "%ir.public", Some(Fact::NonEscaping)),
        ("%ir.late", "%ir.heap", None),
        ("%ir.loaded", "@a", None),
        ("%ir.either", "@b", Some(Fact::DistinctObjects)),
        ("%ir.either", "%ir.private", None),
        ("%ir.p", "%ir.field", Some(Fact::Offsets)),
        ("%ir.p + 1", "%ir.field", None),
        ("%ir.p + 19", "%ir.element", None),
        ("%ir.p + 20", "%ir.element", Some(Fact::Offsets)),
        ("%ir.p + 258", "%ir.bounded", None),
        ("%ir.p + 259", "%ir.bounded", Some(Fact::Offsets)),
        ("%ir.even + 4", "%ir.any", Some(Fact::Offsets)),
        ("%ir.even", "%ir.any", None),
        ("%stack.0", "%stack.1", Some(Fact::StackObjects)),
        ("%stack.0", "%ir.private", None),
        ("%stack.1", "%ir.private", Some(Fact::DistinctObjects)),
        ("%stack.1", "%ir.inside", None),
        ("%fixed-stack.0", "%fixed-stack.1", Some(Fact::StackObjects)),
        ("%fixed-stack.0 + 4", "%fixed-stack.1", None),
        ("%ir.p", "%fixed-stack.2", Some(Fact::Invariant)),
        ("%ir.p, !tbaa !6", "%ir.q, !tbaa !7", Some(Fact::Tbaa)),
        ("%ir.p, !tbaa !8", "%ir.q, !tbaa !9", Some(Fact::Tbaa)),
        ("%ir.p, !tbaa !6", "%ir.q, !tbaa !9", None),
        ("%ir.p, !tbaa !5", "%ir.q, !tbaa !9", None),
        ("%ir.p, !alias.scope !13", "%ir.q, !noalias !13", Some(Fact::Scopes)),
        ("%ir.p, !alias.scope !16", "%ir.q, !noalias !13", None),
    ];
    for (store, load, expected) in cases {
        let (function, a, b) = accesses(store, load);
        let found =
            [function.stated_apart(&a, &b), function.stated_apart(&b, &a), function.stated_apart_at_once(&a, &b)];
        assert_eq!(found, [expected; 3], "{store} and {load}");
    }
}

#[test]
fn facts_that_hold_only_within_one_iteration() {
    let cases = [
        ("%ir.this", "%ir.following", Fact::Offsets),
        ("%ir.walker", "%ir.ahead", Fact::Offsets),
        ("%ir.walker", "%ir.walker + 4", Fact::Offsets),
        ("%ir.p, !alias.scope !15", "%ir.q, !noalias !15", Fact::Scopes),
    ];
    for (store, load, fact) in cases {
        let (function, a, b) = accesses(store, load);
        assert_eq!(
            [function.stated_apart(&a, &b), function.stated_apart_at_once(&a, &b)],
            [None, Some(fact)],
            "{load}"
        );
    }
}

#[test]
fn declarations() {
    let (function, store, load) = accesses("@table", "@table");
    assert_eq!([function.is_invariant(&store), function.is_invariant(&load)], [false, true]);
    let global = |name| function.global(Name::new(name)).unwrap();
    assert_eq!((global("a").size, global("a").alignment, global("a").is_constant), (Some(40), 8, false));
    assert!(global("weak").may_be_null && global("weak").size.is_none() && global("keep").is_function);
    let byte = function.argument(4).unwrap();
    assert_eq!((byte.extension, byte.bits), (Some(Extension::Zero), 8));
    assert_eq!(function.result_extension(Name::new("short")), Some((Extension::Sign, 16)));
}
