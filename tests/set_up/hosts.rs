//! Choosing a device through the real libibverbs, on hosts that `bluebell sim --host` plays.

#[path = "../common/hosts.rs"]
mod described;

mod rdma_core {
    use std::io::ErrorKind;
    use std::process::Command;
    use std::time::{Duration, Instant};
    use std::{env, fs, process, thread};

    use bluebell::connect::{self, ConnectError, Connection, Endpoint, Listener};
    use bluebell::mailbox::Mailbox;
    use bluebell::route::RouteOptions;
    use bluebell::{Access, DataPath, Device, Error, Event, QueueOptions, op};

    use super::described;
    use crate::in_child;

    const TOOL: &str = env!("CARGO_BIN_EXE_bluebell");
    const PATIENCE: Duration = Duration::from_secs(60);

    bluebell::layout! {
        struct Order { id: u64, price: i64, quantity: u32, side: u32 }
        struct Fill { order: u64, quantity: u64 }
    }

    /// Runs `body` on a described host, with `BLUEBELL_DEVICE` set to `setting`.
    fn on(file: &str, number: u8, options: &[&str], setting: &str, body: impl FnOnce()) {
        let description = tempfile::NamedTempFile::new().unwrap();
        fs::write(&description, described::text(file, number)).unwrap();
        let mut launcher = Command::new(TOOL);
        launcher.args(["sim", "--host"]).arg(description.path()).args(options).arg("--");
        launcher.env("BLUEBELL_DEVICE", setting);
        // The name of a network differs from process to process, so it cannot name the case.
        let flags: Vec<_> = options.iter().filter(|option| option.starts_with("--")).collect();
        in_child(&format!("{file} {number} {flags:?} {setting}"), launcher, body);
    }

    fn network(purpose: &str) -> String {
        format!("{purpose}-{}", process::id())
    }

    /// The README's program on host 11, against a gateway on host 12, each under its own command.
    fn trade(file: &str, subnet: &str, settings: [&str; 2], check: impl Fn(&Device) + Sync) {
        let (address, network) = (format!("{subnet}.12:7471"), network(file));
        let options = ["--network", &network];
        let worker = || Device::open_default().inspect(&check).unwrap().worker().unwrap();
        let gateway = || {
            let worker = worker();
            let mut listener = Listener::<Mailbox<Fill, Order>>::bind(&worker, &*address).unwrap();
            let mut link = listener.accept(PATIENCE).unwrap();
            let order = link.recv(PATIENCE).unwrap();
            link.try_send(&Fill { order: order.id, quantity: order.quantity.into() }).unwrap();
            link.close(PATIENCE).unwrap();
        };
        let trader = || {
            let (worker, start) = (worker(), Instant::now());
            let mut link = loop {
                match Mailbox::<Order, Fill>::connect(&worker, &*address) {
                    // The gateway is not up yet.
                    Err(ConnectError::Socket { kind, .. })
                        if kind != ErrorKind::InvalidInput && start.elapsed() < PATIENCE =>
                    {
                        thread::sleep(Duration::from_millis(20));
                    }
                    outcome => break outcome.unwrap(),
                }
            };
            link.try_send(&Order { id: 1, price: 995, quantity: 10, side: 0 }).unwrap();
            assert_eq!(link.recv(PATIENCE).unwrap(), Fill { order: 1, quantity: 10 });
            link.recv(PATIENCE).unwrap_err();
        };
        thread::scope(|scope| {
            let twin = thread::Builder::new().name(thread::current().name().unwrap().into());
            twin.spawn_scoped(scope, || on(file, 12, &options, settings[1], gateway)).unwrap();
            on(file, 11, &options, settings[0], trader);
        });
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_readme_connects_with_no_options_on_pods_clouds_containers_and_partitions() {
        for case in described::CASES {
            trade(case.file, case.subnet, ["", ""], |device| case.assert_chosen(device));
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn an_operator_moves_dual_rail_hosts_to_either_rail_by_address_or_peer() {
        for (rail, name) in [(1, "mlx5_0"), (2, "mlx5_1")] {
            let settings = [format!("peer=10.{rail}.0.12"), format!("address=10.{rail}.0.12")];
            let check = |device: &Device| assert_eq!(device.info().name, name);
            trade("dual-rail", "10.0.0", [&settings[0], &settings[1]], check);
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_variable_chooses_unless_the_program_has() {
        let name = |device: Result<Device, Error>| device.unwrap().info().name.clone();
        for setting in ["mlx5_1", "interface=rail2"] {
            on("dual-rail", 11, &[], setting, || {
                assert_eq!(name(Device::open_default()), "mlx5_1");
                assert_eq!(name(Device::options().path(DataPath::Verbs).open()), "mlx5_1");
                assert_eq!(name(Device::options().address([10, 1, 0, 11]).open()), "mlx5_0");
            });
        }
        for setting in ["mlx5_9", "interface=eth0", "pkey=0x8005"] {
            on("dual-rail", 11, &[], setting, || {
                let error = Device::open_default().unwrap_err().to_string();
                let words = ["BLUEBELL_DEVICE", "mlx5_0: ", "mlx5_1: "];
                assert!(words.iter().all(|word| error.contains(word)), "{error}");
            });
        }
        on("partitioned", 11, &[], "pkey=0x0006", || {
            let device = Device::options().name("mlx5_0").open().unwrap();
            assert_eq!(RouteOptions::new().source(&device).unwrap().pkey, 0x8006);
        });
        on("cloud", 11, &[], "peer=172.16.0.12", || {
            described::CASES[1].assert_chosen(&Device::open_default().unwrap());
        });
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn foreign_and_unreadable_gids_are_passed_over_on_old_kernels_too() {
        for (options, foreign) in [(&[][..], &[1, 5][..]), (&["--legacy-abi"], &[5])] {
            on("container", 11, options, "", || {
                let device = Device::open_default().unwrap();
                described::CASES[2].assert_chosen(&device);
                let entries = device.gids(1).unwrap();
                let found = entries.iter().filter(|entry| entry.foreign).map(|entry| entry.index);
                assert_eq!(found.collect::<Vec<_>>(), foreign);
            });
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn with_no_usable_device_each_is_listed_with_its_reason() {
        on("unusable", 11, &[], "", || {
            described::assert_each_reason_is_given(&Device::open_default().unwrap_err());
        });
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_removed_device_ends_its_work_lets_waits_sleep_and_frees_its_memory() {
        const NETWORK: &str = "BLUEBELL_TEST_NETWORK";
        for (path, number) in [(DataPath::Direct, 11), (DataPath::Verbs, 12)] {
            let network = env::var(NETWORK).unwrap_or_else(|_| network("removal"));
            let mut launcher = Command::new(TOOL);
            launcher.args(["sim", "--network", &network, "--name", "here", "--"]);
            launcher.env(NETWORK, &network);
            in_child(&format!("removal {number}"), launcher, || {
                let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
                let is_mapped = |address: u64| {
                    fs::read_to_string("/proc/self/maps").unwrap().lines().any(|line| {
                        let mut ends = line.split([' ', '-']).map(|it| u64::from_str_radix(it, 16));
                        (ends.next().unwrap().unwrap()..ends.next().unwrap().unwrap())
                            .contains(&address)
                    })
                };
                let before = descriptors();
                let worker = Device::options().path(path).open().unwrap().worker().unwrap();
                let (mut near, far): (Connection, Connection) =
                    connect::pair(&worker, &worker).unwrap();
                let domain = worker.device().domain().unwrap();
                let region = domain.region(1 << 20, Access::REMOTE_WRITE).unwrap();
                let (mut pool, address) = (domain.pool(2, 64).unwrap(), region.remote().address());
                // Its peer has no receive posted, so the SEND stays outstanding.
                let mut queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
                let mut peer = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
                queue.connect(&peer.address()).unwrap();
                peer.connect(&queue.address()).unwrap();
                queue.post_recv(pool.take().unwrap(), 1).unwrap();
                queue.post(op::send(pool.take().unwrap()).signaled(2)).unwrap();

                let remove = ["sim", "--network", &network, "--set", "here/mlx5_0=removed"];
                assert!(Command::new(TOOL).args(remove).status().unwrap().success());
                let failed = |event: &Event| *event == Event::DeviceFailed;
                std::iter::from_fn(|| worker.wait(PATIENCE)).find(failed).unwrap();
                assert!(queue.poll_send().unwrap().result().is_err());
                assert!(queue.poll_recv().unwrap().result().is_err());
                assert!(near.try_recv().is_err());
                assert_eq!(std::iter::from_fn(|| pool.take()).collect::<Vec<_>>().len(), 2);

                drop((near, far, queue, peer));
                assert!(!std::iter::from_fn(|| worker.poll()).take(1000).any(|it| failed(&it)));
                assert!(
                    worker.arm().unwrap() && !is_readable(worker.descriptor()),
                    "a wait would spin"
                );

                assert!(is_mapped(address));
                drop((region, pool, domain, worker));
                assert!(!is_mapped(address));
                assert_eq!(descriptors(), before);
            });
        }
    }

    #[allow(unsafe_code)]
    fn is_readable(descriptor: i32) -> bool {
        let mut polled = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one live entry.
        unsafe { libc::poll(&mut polled, 1, 0) != 0 }
    }
}
