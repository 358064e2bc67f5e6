//! User access regions: the pages of doorbell registers, and the three ways to come by one.
//!
//! Current libmlx5 allocates each page as an object, by `ioctl`. Without that it is given static
//! pages with its context, in which the kernel assigns registers, and allocates more by mapping
//! them. See Linux's `uar_mmap` and `alloc_bfreg`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Verbs;
use super::context::Session;
use super::handles::Uar;
use crate::host::Options;
use crate::host::abi::mlx5::{self, AllocContext};
use crate::host::errno::{EINVAL, ENOMEM, EOPNOTSUPP, EPERM, Result, require};
use crate::host::os::{self, SharedPage};
use crate::{Context, UAR_WORDS};

/// Room for every offset that [`Verbs::map`] accepts. Only the pages in use take memory.
pub(super) const FILE_PAGES: u64 = 1 << 17;
const REGISTERS_PER_PAGE: u32 = 2;
const MAX_STATIC_REGISTERS: u32 = 512;

#[derive(Debug)]
pub(super) struct Uars {
    file: File,
    /// How many pages may be allocated, the static ones aside.
    limit: u32,
    /// The card's number for each allocated page, by its offset in pages.
    allocated: BTreeMap<u64, u32>,
    /// The offset and the card's number of each static page that is in use, by its index.
    fixed: BTreeMap<u64, (u64, u32)>,
    /// How many queue pairs use each static register.
    users: Vec<u32>,
    /// The first static register that is given to one queue pair alone.
    first_dedicated: usize,
}

/// The offset, in pages, at which the program maps the page that it allocates as `index`.
fn allocating_offset(index: u64) -> u64 {
    (index >> 8) << 16 | mlx5::MAP_ALLOCATE << 8 | index & 0xff
}

impl Uars {
    pub(super) fn new(request: &AllocContext, options: &Options, file: File) -> Result<Self> {
        let dynamic_only = options.ioctl && request.lib_caps & mlx5::LIBRARY_HAS_DYNAMIC_UARS != 0;
        let (mut total, mut dedicated) = (0, 0);
        if !dynamic_only {
            require(request.total_num_bfregs <= MAX_STATIC_REGISTERS, ENOMEM)?;
            total = request.total_num_bfregs.next_multiple_of(REGISTERS_PER_PAGE) as usize;
            dedicated = request.num_low_latency_bfregs as usize;
            require(dedicated < total, EINVAL)?;
        }
        let (allocated, fixed) = Default::default();
        let limit = options.uars.min(Options::MAX_UARS);
        Ok(Self {
            file,
            limit,
            allocated,
            fixed,
            users: vec![0; total],
            first_dedicated: total - dedicated,
        })
    }

    pub(super) fn static_registers(&self) -> u32 {
        self.users.len() as u32
    }

    /// How many registers the program may allocate by mapping their pages.
    pub(super) fn mappable_registers(&self) -> u32 {
        if self.users.is_empty() { 0 } else { self.limit * REGISTERS_PER_PAGE }
    }

    fn attach(&self, card: &Context, offset: u64) -> Result<u32> {
        // The offset may have served an earlier page.
        self.file.write_all_at(&[0; UAR_WORDS * 8], offset * os::page_size())?;
        card.add_uar(Arc::new(SharedPage::map(&self.file, offset)?))
    }

    fn allocate(&mut self, card: &Context, offset: u64) -> Result<u32> {
        require(self.allocated.len() < self.limit as usize, ENOMEM)?;
        let number = self.attach(card, offset)?;
        self.allocated.insert(offset, number);
        Ok(number)
    }

    /// A static page, which comes to live at `offset` if this is its first use.
    fn static_page(&mut self, card: &Context, index: u64, offset: u64) -> Result<(u64, u32)> {
        require(index < (self.static_registers() / REGISTERS_PER_PAGE).into(), EINVAL)?;
        if !self.fixed.contains_key(&index) {
            self.fixed.insert(index, (offset, self.attach(card, offset)?));
        }
        Ok(self.fixed[&index])
    }

    /// The page through which completion queues are armed unless they name another.
    pub(super) fn first_static_page(&mut self, card: &Context) -> Result<u32> {
        Ok(self.static_page(card, 0, 0)?.1)
    }

    /// A free dedicated register, else the least used shared one, else the first, which has no
    /// BlueFlame. Returns its index, and the card's number for its page.
    pub(super) fn choose_static_register(&mut self, card: &Context) -> Result<(usize, u32)> {
        let dedicated =
            (self.first_dedicated..self.users.len()).find(|&index| self.users[index] == 0);
        let shared = || (1..self.first_dedicated).min_by_key(|&index| self.users[index]);
        let index = dedicated.or_else(shared).unwrap_or(0);
        let page = index as u64 / u64::from(REGISTERS_PER_PAGE);
        Ok((index, self.static_page(card, page, page)?.1))
    }

    pub(super) fn count_user(&mut self, index: usize, change: i32) {
        self.users[index] = self.users[index].saturating_add_signed(change);
    }

    /// How libmlx5 numbers a static register: it counts two unused ones in each page too.
    pub(super) fn published_index(index: usize) -> u32 {
        let index = index as u32;
        index / REGISTERS_PER_PAGE * 2 * REGISTERS_PER_PAGE + index % REGISTERS_PER_PAGE
    }

    /// The page of a register that the program allocated by mapping it.
    pub(super) fn mapped_page(&self, register: u32) -> Result<u32> {
        self.allocated
            .get(&allocating_offset((register / REGISTERS_PER_PAGE).into()))
            .copied()
            .ok_or(EINVAL)
    }
}

/// A page allocated as an object.
pub(super) struct NewUar {
    pub handle: u32,
    pub number: u32,
    /// Where to map it, in bytes.
    pub offset: u64,
}

impl Verbs<'_> {
    /// `kind` is an `enum mlx5_ib_uapi_uar_alloc_type`.
    pub(super) fn allocate_uar(&mut self, kind: u32) -> Result<NewUar> {
        const BLUEFLAME: u32 = 0;
        const NON_CACHED: u32 = 1;
        require(
            kind == NON_CACHED || kind == BLUEFLAME && self.device.options.write_combining,
            EOPNOTSUPP,
        )?;
        let Session { card, uars, handles, .. } = self.session()?;
        let page = (mlx5::MAP_OBJECTS << 8..1 << 16)
            .find(|page| !uars.allocated.contains_key(page))
            .ok_or(ENOMEM)?;
        let number = uars.allocate(card, page)?;
        Ok(NewUar { handle: handles.insert(Uar { page }), number, offset: page * os::page_size() })
    }

    pub(super) fn free_uar(&mut self, handle: u32) -> Result<()> {
        let Session { card, uars, handles, .. } = self.session()?;
        handles.remove(handle, |uar: &mut Uar| {
            card.remove_uar(*uars.allocated.get(&uar.page).ok_or(EINVAL)?)?;
            uars.allocated.remove(&uar.page);
            Ok(())
        })
    }

    /// Decides whether an `mmap` may go ahead, and has the card watch the page.
    pub(in crate::host) fn map(&mut self, len: u64, shared: bool, offset: u64) -> Result<()> {
        let (write_combining, clock) =
            (self.device.options.write_combining, self.device.clock_page());
        let Session { card, uars, .. } = self.session()?;
        let page_size = os::page_size();
        require(
            shared && len.div_ceil(page_size) == 1 && offset.is_multiple_of(page_size),
            EINVAL,
        )?;
        let offset = offset / page_size;
        let index = (offset >> 16) << 8 | offset & 0xff;
        match offset >> 8 & 0xff {
            mlx5::MAP_WRITE_COMBINING | mlx5::MAP_ALLOCATE if !write_combining => Err(EPERM),
            mlx5::MAP_REGULAR | mlx5::MAP_WRITE_COMBINING | mlx5::MAP_NON_CACHED => {
                // A file cannot show one page at two offsets.
                require(uars.static_page(card, index, offset)?.0 == offset, EOPNOTSUPP)
            }
            mlx5::MAP_ALLOCATE => {
                require(index < (uars.mappable_registers() / REGISTERS_PER_PAGE).into(), EINVAL)?;
                require(!uars.allocated.contains_key(&offset), EINVAL)?;
                uars.allocate(card, offset).map(drop)
            }
            mlx5::MAP_CORE_CLOCK if index == 0 => {
                card.show_counter(Arc::new(SharedPage::map(&uars.file, offset)?))
            }
            mlx5::MAP_CLOCK_INFO if index == 0 => Ok(self.opening.set_clock(&clock)?),
            mlx5::MAP_OBJECTS.. => require(uars.allocated.contains_key(&offset), EINVAL),
            // Memory on the card.
            _ => Err(EOPNOTSUPP),
        }
    }
}
