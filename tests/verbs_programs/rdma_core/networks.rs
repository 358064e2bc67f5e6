//! bluebell programs under separate commands, as two hosts.

use std::error::Error;
use std::fs;
use std::io::stdin;
use std::time::Duration;

use bluebell::connect::{Endpoint, Listener};
use bluebell::mailbox::Records;
use bluebell::route::{Address, RouteOptions};
use bluebell::{Device, QueueOptions};

use super::SIMULATED;
use crate::running::{Network, Running, playing, role};
use crate::{file, succeeds, text};

const PATIENCE: Duration = Duration::from_secs(120);

fn receive_file(path: &str) -> Result<(), Box<dyn Error>> {
    let worker = Device::open_default()?.worker()?;
    let mut listener = Listener::<Records>::bind(&worker, "192.0.2.1:0")?;
    println!("listening on {}", listener.local_addr());
    let (mut link, mut contents) = (listener.accept(PATIENCE)?, Vec::new());
    println!("serving {}", link.peer().address());
    while let record @ [_, ..] = link.recv(PATIENCE)? {
        contents.extend(record);
    }
    fs::write(path, contents)?;
    Ok(link.close(PATIENCE)?)
}

fn send_file(path: &str, server: &str) -> Result<(), Box<dyn Error>> {
    let worker = Device::open_default()?.worker()?;
    let mut link = Records::connect(&worker, server)?;
    for record in fs::read(path)?.chunks(1000).chain([&[][..]]) {
        link.send(record, PATIENCE)?;
    }
    Ok(link.close(PATIENCE)?)
}

#[test]
#[ignore = "needs rdma-core"]
fn a_server_and_a_client_under_two_commands_exchange_a_file() {
    if let Some(role) = role() {
        let played = role.split_once('\n').map(|(path, server)| send_file(path, server));
        return played.unwrap_or_else(|| receive_file(&role)).unwrap();
    }
    let [server_host, client_host] = [1, 2].map(|number| {
        file(format!(
            "interface = [{{ name = 'eth0', addresses = ['192.0.2.{number}/24'] }}]
             device = [{{ name = 'mlx5_0', port = [{{ link = 'ethernet', interface = 'eth0' }}] }}]"
        ))
    });
    let mut contents = vec![0; 1_000_001];
    fastrand::Rng::with_seed(1).fill(&mut contents);
    let (original, copy, network) = (file(&contents), file(""), Network::new());

    let mut sim = network.sim(&["--host", server_host.to_str().unwrap()]);
    let mut server = Running::start(playing(&mut sim, copy.to_str().unwrap()));
    let role = format!("{}\n{}", original.display(), server.after("listening on "));
    succeeds(playing(&mut network.sim(&["--host", client_host.to_str().unwrap()]), &role));
    assert!(server.after("serving ").contains("192.0.2.2"));
    assert!(server.finish().success());
    assert!(fs::read(copy).unwrap() == contents);
}

/// Prints its address, reads its peer's, and then says for each line of input how a WRITE ends.
fn probe() -> Result<(), Box<dyn Error>> {
    let device = Device::open_default()?;
    let (worker, domain) = (device.worker()?, device.domain()?);
    let options = QueueOptions::new().route(RouteOptions::new().retries(0).first_psn(0));
    let mut queue = worker.queue_pair(&domain, &options)?;
    println!("address {} {}", queue.address().qpn(), queue.address().lid());
    let peer = stdin().lines().next().ok_or("no peer")??;
    let (qpn, lid) = peer.split_once(' ').ok_or("no LID")?;
    queue.connect(&Address::new(qpn.parse()?, 0).with_lid(lid.parse()?))?;
    println!("connected");
    for _ in stdin().lines() {
        queue.flush(0)?;
        let completion = loop {
            worker.wait(Duration::from_millis(10));
            if let Some(completion) = queue.poll_send() {
                break completion;
            }
        };
        println!("outcome {:?}", completion.result().map_err(|failure| failure.cause()));
    }
    Ok(())
}

#[test]
#[ignore = "needs rdma-core"]
fn killing_either_command_looks_like_a_dead_host_to_the_other() {
    if role().is_some() {
        return probe().unwrap();
    }
    let ask = |host: &mut Running, line: &str, label| {
        host.say(line);
        host.after(label)
    };
    for victim in 0..2 {
        let (network, mut hosts, mut addresses) = (Network::new(), Vec::new(), Vec::new());
        for index in 0..2 {
            hosts.push(Running::start(playing(&mut network.sim(&[]), "probe")));
            addresses.push(hosts[index].after("address "));
        }
        for (host, peer) in hosts.iter_mut().zip(addresses.iter().rev()) {
            ask(host, peer, "connected");
        }
        hosts.iter_mut().for_each(|host| assert_eq!(ask(host, "", "outcome "), "Ok(())"));
        drop(hosts.remove(victim));
        assert_eq!(network.list().lines().count(), 1);
        assert_eq!(ask(&mut hosts[0], "", "outcome "), "Err(RetriesExceeded)");
        assert!(hosts.remove(0).finish().success());
    }
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn a_finding_goes_to_the_command_that_made_the_mistake() {
    let network = Network::new();
    let _first = network.join(&[]);
    let findings = text(&succeeds(network.sim(&[]).arg(&*SIMULATED).arg("malformed_wqe")).stderr);
    assert!(findings.starts_with("bluebell sim: malformed WQE on card 0"), "{findings}");
}
