use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex although it is poisoned: a launch that has panicked must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
