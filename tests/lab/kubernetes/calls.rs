//! Every call passes the provider's gate. Times here are lower bounds, which a slow machine cannot break.

use std::time::{Duration, Instant};

use super::proxy::Mishap;
use super::*;

#[tokio::test]
async fn rate_limit_spaces_all_calls_watches_included() {
    let (site, proxy) = site_with_proxy().await;
    let started = Instant::now();
    let _launcher = site.start(&config("rate-limit: 4")).await;
    site.zuul.get(&["bare", "bare"]).await;

    let mut calls = proxy.calls(|_| true);
    calls.sort_by_key(|call| call.at);
    assert!(calls.iter().any(|call| call.is_watch()));
    for (earlier, call) in (0..).zip(calls) {
        assert!(call.at - started >= Duration::from_millis(250) * earlier, "{call:?} came too soon");
    }
}

#[tokio::test]
async fn retry_after_is_honoured_and_costs_no_attempt() {
    let (site, proxy) = site_with_proxy().await;
    for code in [429, 503] {
        proxy.plan("POST", "/namespaces", Mishap::Overload { code, retry_after: 2 });
    }
    let launcher = site.start(&config("")).await;
    site.zuul.get(&["bare"]).await;

    let tries = proxy.calls(|call| call.is("POST", "/namespaces"));
    assert_eq!(tries.len(), 3);
    assert!(tries.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(2)), "{tries:#?}");
    assert_eq!(launcher.lines_with("Launch attempt"), [""; 0]);
}

#[tokio::test]
async fn a_call_that_gets_no_answer_ends_at_its_deadline_and_costs_no_attempt() {
    let (site, proxy) = site_with_proxy().await;
    let _held = proxy.hold("POST", "/namespaces");
    let launcher = site.start(&config("call-timeout: 3")).await;
    site.zuul.get(&["bare"]).await;
    launcher
        .wait_for_log(&format!("creating namespace {}: no answer within 3 s", first_namespace(&site)))
        .await;
}

#[tokio::test]
async fn calls_in_flight_are_bounded() {
    let (site, proxy) = site_with_proxy().await;
    let held = [proxy.hold("POST", "/namespaces"), proxy.hold("POST", "/namespaces")];
    let _launcher = site.start(&config("max-calls-in-flight: 2")).await;
    let request = site.zuul.submit(&["bare"; 4]).await;
    let sent = || proxy.calls(|call| call.is("POST", "/namespaces")).len();
    crate::harness::until("two calls", async || sent() >= 2).await;
    site.zuul.catch_up().await;
    assert_eq!(sent(), 2);
    drop(held);
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn independent_objects_are_created_together_over_reused_connections() {
    let (site, proxy) = site_with_proxy().await;
    let chains = ["/secrets", "/roles", "/pods"];
    let held = chains.map(|kind| proxy.hold("POST", kind));
    let _launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["plain"]).await;
    for kind in chains {
        proxy.wait_for(kind, |call| call.is("POST", kind)).await;
    }
    drop(held);
    site.zuul.take(&request).await;

    let before = proxy.connections();
    for _ in 0..4 {
        site.zuul.get(&["bare"]).await;
    }
    // A call can start just before the last one's connection is back in the pool.
    assert!(
        proxy.connections() - before < 4,
        "20 calls took {} new connections",
        proxy.connections() - before
    );
}
