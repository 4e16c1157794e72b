use parking_lot::Mutex;
use tegula::Cancellation;

/// A flag that any thread can set, to cancel the work that uses it, and clear again for later work.
#[derive(Default)]
pub struct Switch(Mutex<State>);

#[derive(Clone, Default)]
struct State {
    cancellation: Cancellation,
    is_on: bool,
}

impl Switch {
    pub fn set(&self, is_on: bool) {
        let mut state = self.0.lock();
        if is_on {
            state.cancellation.cancel();
        } else if state.is_on {
            state.cancellation = Cancellation::default();
        }
        state.is_on = is_on;
    }

    /// Options for work that the flag cancels.
    pub fn run_options(&self) -> tegula::RunOptions {
        tegula::RunOptions::default().cancellation(&self.0.lock().cancellation)
    }
}

/// A copy starts in the same position, and is then set on its own.
impl Clone for Switch {
    fn clone(&self) -> Self {
        let copy = Self::default();
        copy.set(self.0.lock().is_on);
        copy
    }
}
