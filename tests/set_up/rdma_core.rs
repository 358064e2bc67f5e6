//! The tests that need rdma-core. Each starts `bluebell sim` with options of its own.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bluebell::connect::{ConnectError, cm};
use bluebell::{
    Access, DataPath, Device, Doorbell, Error, Inline, Placement, QueueOptions, QueuePair,
    QueueStats, Worker, op,
};
use bluebell_sys as sys;

use crate::in_child;

/// Runs `body` under `bluebell sim OPTIONS -- env SETTINGS`.
fn simulated(options: &str, settings: &str, body: impl FnOnce()) {
    let mut launcher = Command::new(env!("CARGO_BIN_EXE_bluebell"));
    launcher.arg("sim").args(options.split_whitespace());
    launcher.args(["--", "env"]).args(settings.split_whitespace());
    in_child(&format!("{options} {settings}"), launcher, body);
}

fn open(path: DataPath) -> Result<Device, Error> {
    Device::options().path(path).open()
}

fn looped_back(worker: &Worker) -> QueuePair<'_> {
    let domain = worker.device().domain().unwrap();
    let mut queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
    queue.connect(&queue.address()).unwrap();
    queue
}

/// SENDs a few bytes inline and a few by pointer, checks that both reach their buffers, and returns
/// the counters. Payloads this small would be scattered into the CQE if that were left on.
fn send_two(worker: &Worker) -> QueueStats {
    let mut queue = looped_back(worker);
    let region = queue.domain().region(24, Access::LOCAL).unwrap();
    let part = |index: usize| region.span().slice(index * 8, 8).unwrap();
    region.write(0, b"pointer.").unwrap();
    queue.post_recv(part(1), 1).unwrap();
    queue.post_recv(part(2), 2).unwrap();
    queue.post(op::send(Inline(b"inline.."))).unwrap();
    queue.post(op::send(part(0))).unwrap();

    let (deadline, mut received) = (worker.now() + Duration::from_secs(60), 0);
    while received < 2 {
        assert!(worker.now() < deadline, "only {received} arrived");
        received += queue.poll_recv().map(|message| message.result().unwrap()).iter().count();
        worker.relax();
    }
    let mut bytes = [0; 16];
    region.read(8, &mut bytes).unwrap();
    assert_eq!(&bytes, b"inline..pointer.");
    queue.stats()
}

#[test]
#[ignore = "needs rdma-core"]
fn an_mlx5_gets_the_direct_path_unless_the_caller_asks_for_verbs() {
    simulated("", "", || {
        assert_eq!(Device::list().unwrap(), ["mlx5_0"]);
        let device = Device::open_default().unwrap();
        assert_eq!(
            (device.path(), device.path_reason()),
            (DataPath::Direct, "the device is an mlx5")
        );
        assert!(device.info().simulated);

        let device = open(DataPath::Verbs).unwrap();
        assert_eq!(
            (device.path(), device.path_reason()),
            (DataPath::Verbs, "the caller asked for it")
        );
        assert_eq!(send_two(&device.worker().unwrap()).verbs_doorbells, 2);
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn a_device_is_found_by_name_and_a_wrong_name_gets_the_list() {
    simulated("", "", || {
        let open = |name| Device::options().name(name).open();
        assert_eq!(open("mlx5_0").unwrap().info().name, "mlx5_0");
        let error = open("mlx5_1").unwrap_err();
        assert!(matches!(error, Error::NoSuchDevice { .. }), "{error:?}");
        assert!(["mlx5_0", "mlx5_1"].iter().all(|name| error.to_string().contains(name)));
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn blueflame_is_used_where_libmlx5_would_use_it() {
    for (options, settings, blueflamed) in [
        ("", "", 2),
        ("", "MLX5_SHUT_UP_BF=0 MLX5_POST_SEND_PREFER_BF=yes", 2),
        ("", "MLX5_POST_SEND_PREFER_BF=0", 1),
        ("", "MLX5_SHUT_UP_BF=1", 0),
        ("", "MLX5_SHUT_UP_BF=", 0),
        ("--no-write-combining", "", 0),
        ("--uars 1", "MLX5_SHUT_UP_BF=1", 0),
    ] {
        simulated(options, settings, || {
            let worker = open(DataPath::Direct).unwrap().worker().unwrap();
            let stats = send_two(&worker);
            assert_eq!(
                (stats.blueflame_doorbells, stats.plain_doorbells),
                (blueflamed, 2 - blueflamed)
            );
            assert_eq!(worker.doorbell() == Doorbell::Plain, blueflamed == 0);
        });
    }
}

#[test]
#[ignore = "needs rdma-core"]
fn workers_that_find_no_register_left_ring_plain_doorbells() {
    // One page has two registers, and the device keeps one of them for those workers.
    simulated("--uars 2", "", || {
        let device = open(DataPath::Direct).unwrap();
        let mut workers: Vec<_> = (0..20).map(|_| device.worker().unwrap()).collect();
        for (index, worker) in workers.iter().enumerate() {
            let expected = if index == 0 { (2, Doorbell::BlueFlame) } else { (0, Doorbell::Plain) };
            assert_eq!((send_two(worker).blueflame_doorbells, worker.doorbell()), expected);
        }
        workers.clear();
        assert_eq!(send_two(&device.worker().unwrap()).blueflame_doorbells, 2);
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn a_device_with_no_register_at_all_names_the_way_out() {
    simulated("--uars 1", "", || {
        let device = open(DataPath::Direct).unwrap();
        let domain = device.domain().unwrap();
        let queue = |worker: Worker| worker.queue_pair(&domain, &QueueOptions::new()).map(drop);
        let error = device.worker().and_then(queue).unwrap_err();
        assert!(error.to_string().contains("MLX5_SHUT_UP_BF=1"), "{error}");
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn signatures_are_refused_by_name() {
    for name in ["MLX5_QP_SIGNATURE", "MLX5_SRQ_SIGNATURE"] {
        simulated("", &format!("{name}=0"), || {
            let error = Device::open_default().unwrap_err();
            assert!(
                matches!(error, Error::Environment { variable, .. } if variable == name),
                "{error}"
            );
            open(DataPath::Verbs).unwrap();
        });
    }
}

#[test]
#[ignore = "needs rdma-core"]
fn both_cqe_sizes_work_and_any_other_is_refused_by_name() {
    for settings in ["MLX5_CQE_SIZE=64", "MLX5_CQE_SIZE=128"] {
        simulated("", settings, || {
            assert_eq!(send_two(&open(DataPath::Direct).unwrap().worker().unwrap()).sends, 2);
        });
    }
    simulated("", "MLX5_CQE_SIZE=96", || {
        let error = Device::open_default().unwrap_err();
        assert!(matches!(error, Error::Environment { variable: "MLX5_CQE_SIZE", .. }), "{error}");
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn placement_is_promised_only_when_the_card_can_be_asked_and_says_so() {
    // libibverbs passes the promise on only on x86.
    let promised =
        if cfg!(target_arch = "x86_64") { Placement::WholeMessage } else { Placement::Unordered };
    for (options, expected) in [
        ("--placement in-order", promised),
        ("--placement any-order", Placement::Unordered),
        ("--placement in-order --legacy-abi", Placement::Unordered),
    ] {
        simulated(options, "", || {
            for path in [DataPath::Direct, DataPath::Verbs] {
                assert_eq!(
                    looped_back(&open(path).unwrap().worker().unwrap()).placement(),
                    expected
                );
            }
        });
    }
}

#[test]
#[ignore = "needs rdma-core"]
fn a_closed_device_leaves_no_descriptor_or_doorbell_page() {
    simulated("", "", || {
        let held = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let shared = maps.lines().filter(|line| line.contains("s 0")).count();
            (fs::read_dir("/proc/self/fd").unwrap().count(), shared)
        };
        let cycle = |path| send_two(&open(path).unwrap().worker().unwrap());
        cycle(DataPath::Direct);
        let before = held();
        for path in [DataPath::Direct, DataPath::Verbs].repeat(5) {
            cycle(path);
        }
        assert_eq!(held(), before);
    });
}

/// The address of the doorbell register that libmlx5 has given a queue pair.
#[allow(unsafe_code)]
fn register_of(queue: &QueuePair<'_>) -> usize {
    let (mut objects, mut described) = (sys::mlx5dv_obj::default(), sys::mlx5dv_qp::default());
    // SAFETY: the queue pair is live and is only asked about, and `described` is writable.
    let result = unsafe {
        (objects.qp.r#in, objects.qp.out) = (queue.raw().cast(), (&raw mut described).cast());
        (sys::Mlx5::load().unwrap().mlx5dv_init_obj)(&mut objects, sys::MLX5DV_OBJ_QP)
    };
    assert_eq!(result, 0);
    described.bf.reg.addr()
}

#[test]
#[ignore = "needs rdma-core"]
fn verbs_workers_share_no_register_once_libmlx5_has_no_locks() {
    simulated("", "MLX5_SINGLE_THREADED=1", || {
        let device = open(DataPath::Verbs).unwrap();
        let workers = [(); 2].map(|()| device.worker().unwrap());
        // More queue pairs than the 16 registers that libmlx5 shares out.
        let queues = workers.each_ref().map(|worker| [(); 17].map(|()| looped_back(worker)));
        let [ours, theirs] = queues.each_ref().map(|queues| queues.each_ref().map(register_of));
        assert!(ours.iter().all(|register| !theirs.contains(register)));
        assert_eq!(send_two(&workers[1]).verbs_doorbells, 2);
    });
    // One page has two registers.
    simulated("--uars 2", "MLX5_SINGLE_THREADED=1", || {
        let device = open(DataPath::Verbs).unwrap();
        let [first, second, third] = [(); 3].map(|()| device.worker());
        assert!(first.is_ok() && second.is_ok());
        assert!(matches!(third, Err(Error::Environment { variable: "MLX5_SINGLE_THREADED", .. })));
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn without_librdmacm_only_what_needs_it_fails_and_says_what_to_install() {
    let libraries = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-librdmacm");
    fs::create_dir_all(&libraries).unwrap();
    fs::write(libraries.join("librdmacm.so.1"), "").unwrap();
    simulated("", &format!("LD_LIBRARY_PATH={}", libraries.display()), || {
        let worker = open(DataPath::Direct).unwrap().worker().unwrap();
        send_two(&worker);
        let error = cm::Listener::bind(&worker, ([127, 0, 0, 1], 0).into()).unwrap_err();
        assert!(matches!(error, ConnectError::SetUp(Error::NoConnectionManager { .. })), "{error}");
        assert!(error.to_string().contains("librdmacm1"), "{error}");
    });
}

#[test]
#[ignore = "needs rdma-core"]
fn an_address_that_no_simulated_port_leads_to_has_no_route() {
    simulated("--link roce", "", || {
        // The simulator answers, and no packet is sent.
        let error =
            cm::device_for(([203, 0, 113, 9], 1).into(), Duration::from_secs(60)).unwrap_err();
        assert!(
            matches!(error, Error::NoRoute { .. }) && error.to_string().contains("ip route"),
            "{error}"
        );
    });
}
