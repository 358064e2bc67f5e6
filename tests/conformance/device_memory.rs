//! Memory that only the card reaches. A memfd stands for the dma-buf, and the test for its GPU.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use bluebell::{Access, Cause, DeviceMemory, Domain, Error, QueueOptions, bulk, op};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::rig::{self, PATIENCE, contents, next_completion, random_bytes};

/// The largest page of any machine.
pub const PAGE: usize = 64 << 10;

pub struct Gpu(File);

impl Gpu {
    pub fn new(len: usize) -> Self {
        let file = File::from(
            memfd_create("gpu", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap(),
        );
        file.set_len(len as u64).unwrap();
        Self(file)
    }

    /// A real dma-buf of the same pages, which a card needs (Linux's `linux/udmabuf.h`).
    #[allow(unsafe_code)]
    fn export(&self) -> Option<OwnedFd> {
        const UDMABUF_CREATE: libc::Ioctl = 0x4018_7542;
        let driver = File::options().read(true).write(true).open("/dev/udmabuf").ok()?;
        fcntl_add_seals(&self.0, SealFlags::SHRINK).unwrap();
        // The memfd with no flags, the offset and the size.
        let request = [self.0.as_raw_fd() as u64, 0, self.0.metadata().unwrap().len()];
        // SAFETY: the kernel only reads the request, and gives a descriptor that nothing else owns.
        unsafe {
            let made = libc::ioctl(driver.as_raw_fd(), UDMABUF_CREATE, &request);
            (made >= 0).then(|| OwnedFd::from_raw_fd(made))
        }
    }

    /// `None` on a rig that takes no memfd, once it has been seen to say so.
    pub fn register(
        &self,
        domain: &Domain,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Option<DeviceMemory> {
        let exported = (!domain.device().info().simulated).then(|| self.export()).flatten();
        let descriptor = exported.as_ref().map_or(self.0.as_raw_fd(), AsRawFd::as_raw_fd);
        match domain.device_memory(descriptor, offset as u64, len, access) {
            Ok(memory) => return Some(memory),
            // Soft-RoCE and the `write` interface have no such command.
            Err(Error::NoDeviceMemory { .. }) => assert!(
                ["rxe", "hardware"].contains(&&*rig::name())
                    || std::env::var_os("BLUEBELL_LEGACY_ABI").is_some()
            ),
            // A card takes nothing but a real dma-buf.
            Err(error) => assert!(
                exported.is_none()
                    && rig::name() == "hardware"
                    && matches!(error, Error::Invalid { .. }),
                "{error}"
            ),
        }
        None
    }

    pub fn store(&self, offset: u64, bytes: &[u8]) {
        self.0.write_all_at(bytes, offset).unwrap();
    }

    pub fn load(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }
}

#[test]
fn bulk_transfers_go_between_devices_and_to_the_host() {
    const LEN: usize = (1 << 20) + 5;
    let (near, far) = rig::ends();
    let (mut queue, _peer) = rig::connect(&near, &far, &QueueOptions::new());
    let (ours, theirs, bytes) = (Gpu::new(2 * LEN), Gpu::new(2 * LEN), random_bytes(1, LEN));
    let Some(source) = ours.register(&near.domain, 0, LEN, Access::LOCAL) else { return };
    let target = theirs
        .register(&far.domain, PAGE, LEN, Access::REMOTE_READ | Access::REMOTE_WRITE)
        .unwrap();
    ours.store(0, &bytes);
    bulk::write(&mut queue, source.span(), target.remote(), PATIENCE).unwrap();
    assert!(theirs.load(PAGE as u64, LEN) == bytes);
    assert_eq!([theirs.load(PAGE as u64 - 1, 1), theirs.load((PAGE + LEN) as u64, 1)], [[0], [0]]);

    drop(theirs);
    let (host, remote) = (near.region(LEN), target.remote());
    bulk::read(&mut queue, host.span(), remote, PATIENCE).unwrap();
    assert!(contents(&host) == bytes);

    drop(target);
    queue.post(op::read(host.span(), remote).signaled(1)).unwrap();
    assert_eq!(next_completion(&mut queue).result().unwrap_err().cause(), Cause::RemoteAccess);
}

#[test]
fn what_is_no_dma_buf_is_refused_by_name() {
    let ((near, _), gpu) = (rig::ends(), Gpu::new(2 * PAGE));
    let register = |file: &File, offset, len| {
        near.domain.device_memory(file.as_raw_fd(), offset, len, Access::LOCAL).unwrap_err()
    };
    assert!(matches!(register(&gpu.0, 100, 8), Error::MisalignedDeviceMemory { offset: 100, .. }));
    if gpu.register(&near.domain, 0, PAGE, Access::LOCAL).is_some() {
        for error in
            [register(&gpu.0, 0, 2 * PAGE + 1), register(&File::open("/dev/null").unwrap(), 0, 8)]
        {
            assert!(matches!(error, Error::Invalid { field: "the descriptor", .. }), "{error}");
        }
    }
}
