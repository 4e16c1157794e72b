//! Compilations, memory and threads. All are counted for the whole process, so each test here gets a process of its own.

use std::process::Command;
use std::time::Duration;

use tegula_core::Status;
use tegula_onnx::{LoadOptions, Model};
use tegula_runtime::{Counters, Device, set_memory_limit};

use crate::build::*;
use crate::control_flow::{choose, growing_loop};

/// Runs `test` in a new process, as the only test there.
pub fn alone(test: impl FnOnce()) {
    const MARK: &str = "TEGULA_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let arguments = [&name, "--exact", "--include-ignored", "--nocapture"];
    let child = Command::new(std::env::current_exe().unwrap()).args(arguments).env(MARK, "1").output().unwrap();
    let (output, errors) = (String::from_utf8_lossy(&child.stdout), String::from_utf8_lossy(&child.stderr));
    assert!(child.status.success() && output.contains("1 passed"), "{}\n{output}\n{errors}", child.status);
}

pub fn compilations_in(work: impl FnOnce()) -> u64 {
    let before = Counters::read().compilations;
    work();
    Counters::read().compilations - before
}

#[test]
fn sizes_that_depend_on_data_need_one_compilation_at_load() {
    alone(|| {
        let nodes = [
            node("found = NonZero(x)"),
            node("count = Size(found)"),
            node("steps = Range(zero, count, one)"),
            node("shape = Shape(steps)"),
            node("ones = ConstantOfShape(shape)").with("value", weight("", &[1_i64], &[1])),
            node("y = Add(steps, ones)"),
        ];
        let main = graph(&["x: float[n]"], nodes, &["y"]).weight("zero", &[0_i64], &[]).weight("one", &[1_i64], &[]);
        let mut model = None;
        assert_eq!(compilations_in(|| model = main.load().ok()), 1);
        let runs = || {
            for n in 0..20 {
                let y = run::<i64>(model.as_ref().unwrap(), &[vector(&[0.0_f32, 1.0].repeat(n))]);
                assert_eq!(y, (1..=n as i64).collect::<Vec<_>>());
            }
        };
        assert_eq!(compilations_in(runs), 0);
    });
}

#[test]
fn loops_and_branches_are_not_compiled_again() {
    alone(|| {
        let looping = growing_loop().load().unwrap();
        let iterate = |n: i64| drop(looping.run(&[scalar(n), vector(&[1.0_f32, 2.0])]).unwrap());
        iterate(2);
        assert_eq!(compilations_in(|| (0..20).for_each(iterate)), 0);

        let main = graph(&["c: bool[]", "x: float[n]"], [choose("c"), node("y = Abs(chosen)")], &["y"]);
        let branching = main.weight("zero", &[0_i64], &[1]).load().unwrap();
        let branch = |n: usize| drop(branching.run(&[scalar(n.is_multiple_of(2)), vector(&vec![1.0_f32; n])]).unwrap());
        (1..3).for_each(branch);
        assert_eq!(compilations_in(|| (0..20).for_each(branch)), 0);
    });
}

#[test]
fn an_odd_size_is_compiled_for_once_and_beside_the_usual_ones() {
    alone(|| {
        let nodes = [node("shape = Shape(like)"), node("y = Reshape(x, shape)")];
        let model = graph(&["x: float[a]", "like: float[b]"], nodes, &["y"]).load().unwrap();
        let reshape =
            |n: usize| drop(model.run(&[vector(&vec![1.0_f32; n]), vector(&vec![1.0_f32; n % 2 * n])]).unwrap());
        assert_eq!(compilations_in(|| (1..20).for_each(reshape)), 1);
    });
}

#[test]
fn a_loop_writes_its_state_in_place() {
    let looping = |nodes: Vec<NodeProto>, [counter, state, result]: [&str; 3], call: &str| {
        node(call).with("body", graph(&[counter, "go", state], nodes, &["go", result]))
    };
    let place = || node("at = Reshape(i, cell)");
    let write = |state: &str, value: &str| node(&format!("written = ScatterND({state}, at, {value})"));
    let keep = graph(&[], [node("same = Identity(s)")], &["same"]);
    let branch = node("written = If(go)").with("then_branch", graph(&[], [write("s", "row")], &["written"]));
    let bodies = [
        vec![place(), write("s", "row")],
        // What is written is a view of the state.
        vec![place(), node("first = Slice(s, zero, one)"), write("s", "first")],
        vec![place(), node("both = Concat(at, at)").with("axis", 1), node("written = ScatterND(s, both, value)")],
        vec![place(), branch.with("else_branch", keep)],
        vec![place(), looping(vec![write("t", "row")], ["j", "t", "written"], "written = Loop(n, , s)")],
    ];
    alone(|| {
        for (index, body) in bodies.into_iter().enumerate() {
            let main = graph(
                &["n: int64[]", "x: float[r, 8]"],
                [looping(body, ["i", "s", "written"], "y = Loop(n, , x)")],
                &["y"],
            );
            let main = main.weight("cell", &[1_i64; 2], &[2]).weight("row", &[1.0_f32; 8], &[1, 8]);
            let main =
                main.weight("zero", &[0_i64], &[1]).weight("one", &[1_i64], &[1]).weight("value", &[1.0_f32], &[1]);
            let (model, x) = (main.load().unwrap(), tensor(&[[1.0_f32; 8], [0.0; 8]].concat().repeat(4), &[8, 8]));
            let before = Counters::read().copies_on_write;
            let y = run::<f32>(&model, &[scalar(8_i64), x.clone()]);
            // The one copy is of the caller's own tensor.
            assert_eq!(
                (Counters::read().copies_on_write - before, y[63], elements::<f32>(&x)[63]),
                (1, 1.0, 0.0),
                "{index}"
            );
        }
    });
}

#[test]
fn memory_does_not_climb_with_new_sizes_or_stay_high() {
    alone(|| {
        let nodes = [node("a = Softmax(x)"), node("b = CumSum(a, zero)"), node("y = Softmax(b)")];
        let model = graph(&["x: float[n]"], nodes, &["y"]).weight("zero", &[0_i64], &[]).load().unwrap();
        let held_after = |sizes: &mut dyn Iterator<Item = usize>| {
            sizes.for_each(|n| drop(model.run(&[vector(&vec![1.0_f32; n])]).unwrap()));
            Counters::read().pool_bytes_in_use
        };
        let settled = held_after(&mut [2000].into_iter());
        assert!(held_after(&mut (1000..1200)) <= settled);
        assert!(held_after(&mut [1 << 20].into_iter().chain(1000..1200)) <= settled);
    });
}

/// Waits for what must come about by itself. How soon it does is no concern of the test.
#[track_caller]
fn eventually(mut has_happened: impl FnMut() -> bool) {
    let looks = std::iter::repeat_with(|| std::thread::sleep(Duration::from_millis(100)));
    assert!(looks.take(1200).any(|()| has_happened()), "it did not happen");
}

fn model_after_a_run_on(elements: i64) -> Model {
    let nodes = [node("zeros = ConstantOfShape(shape)"), node("y = Softmax(zeros)")];
    let main = graph(&["shape: int64[2]"], nodes, &["y"]);
    let model = Model::from_bytes(main.bytes(), &LoadOptions::default().threads(3)).unwrap();
    model.run(&[vector(&[elements / 1024, 1024])]).unwrap();
    model
}

#[test]
fn the_memory_of_one_large_input_goes_back_to_the_system() {
    alone(|| {
        let _model = model_after_a_run_on(1 << 24);
        eventually(|| Counters::read().pool_bytes_cached <= 32 << 20);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_model_keeps_no_thread_awake() {
    /// The state of each other thread, and how often it has been switched to.
    fn other_threads() -> Vec<Vec<String>> {
        let own = std::fs::canonicalize("/proc/thread-self").unwrap();
        let all = std::fs::read_dir(own.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        let statuses =
            all.filter(|thread| *thread != own).flat_map(|thread| std::fs::read_to_string(thread.join("status")));
        let tells = |line: &&str| line.starts_with("State:") || line.contains("ctxt_switches");
        statuses.map(|status| status.lines().filter(tells).map(str::to_owned).collect()).collect()
    }

    alone(|| {
        let before = other_threads().len();
        let _model = model_after_a_run_on(1 << 20);
        let mut last = other_threads();
        assert!(last.len() > before, "the run started no thread");
        eventually(|| {
            let earlier = std::mem::replace(&mut last, other_threads());
            earlier == last && last.iter().all(|thread| thread[0].contains("sleeping"))
        });
    });
}

#[test]
fn files_that_would_parse_past_the_memory_limit_are_refused() {
    alone(|| {
        set_memory_limit(Device::Cpu, Some(8 << 20)).unwrap();
        let main = || graph(&["x: float[n]"], [node("y = Neg(x)")], &["y"]);
        let empty_weights = GraphProto { initializer: vec![TensorProto::default(); 100_000], ..main() };
        let mut long_list = main();
        long_list.initializer.push(TensorProto { int64_data: vec![0; 2 << 20], ..TensorProto::default() });
        let mut many_nodes = main();
        many_nodes.node.extend((0..4000).map(|index| node(&format!("v{index} = Neg(x)"))));
        for hungry in [empty_weights, long_list, many_nodes] {
            assert_eq!(assert_refused(hungry.load(), &["limit"]).status(), Status::OutOfMemory);
        }
        assert_eq!(run::<f32>(&main().load().unwrap(), &[vector(&[1.0_f32])]), [-1.0]);
    });
}

#[test]
fn lists_and_fourier_tables_obey_the_memory_limit() {
    alone(|| {
        set_memory_limit(Device::Cpu, Some(8 << 20)).unwrap();
        let split = |name: &str| node(&format!("{name} = SplitToSequence(x)"));
        let rows = [tensor(&vec![1.0_f32; 15_000], &[15_000])];
        assert!(graph(&["x: float[n]"], [split("a")], &["a"]).load().unwrap().run(&rows).is_ok());
        let lists = graph(&["x: float[n]"], [split("a"), split("b").with("keepdims", 0)], &["a", "b"]);
        assert_eq!(assert_refused(lists.load().unwrap().run(&rows), &["limit"]).status(), Status::OutOfMemory);

        let transform = graph(&["x: float[1, n, 1]"], [node("y = DFT(x)")], &["y"]).load().unwrap();
        let outcome = transform.run(&[tensor(&vec![1.0_f32; 50_021], &[1, 50_021, 1])]);
        assert_eq!(assert_refused(outcome, &["limit"]).status(), Status::OutOfMemory);
    });
}

#[test]
fn constant_folding_and_runs_obey_the_memory_limit() {
    alone(|| {
        set_memory_limit(Device::Cpu, Some(8 << 20)).unwrap();
        let folded = graph(&[], [node("y = Add(column, row)")], &["y"]);
        let folded = folded.weight("column", &[1.0_f32; 2048], &[2048, 1]).weight("row", &[1.0_f32; 2048], &[2048]);
        let outcome = folded.load().and_then(|model| model.run(&[]));
        assert_eq!(assert_refused(outcome, &["(Add)", "limit"]).status(), Status::OutOfMemory);

        let model = graph(&["shape: int64[1]"], [node("y = ConstantOfShape(shape)")], &["y"]).load().unwrap();
        assert_eq!(assert_refused(model.run(&[vector(&[1_i64 << 24])]), &["limit"]).status(), Status::OutOfMemory);
        assert_eq!(run::<f32>(&model, &[vector(&[2_i64])]), [0.0; 2]);
    });
}
