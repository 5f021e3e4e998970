//! A peer: one target together with one of its credentials. Each send goes to a peer.

use std::sync::Arc;

use ferrodex_wire::model::event::Usage;
use secrecy::ExposeSecret;

use super::Client;
use crate::credential::{Credential, Owner};
use crate::issuer::Issuer;
use crate::price::Price;
use crate::routing::target::Target;

#[derive(Clone)]
pub(super) struct Peer {
    pub(super) target: Arc<Target>,
    /// The position of its credential among the target's.
    pub(super) credential_index: usize,
    /// The endpoint and account, which decide which opaque values it can read.
    pub(super) issuer: Issuer,
    /// The account whose limits a send counts against. It differs from `issuer` for the members of a ChatGPT
    /// workspace, who share an account id but have a plan each.
    pub(super) payer: Issuer,
}

impl Peer {
    pub(super) fn new(target: &Arc<Target>, credential_index: usize, client: &Client) -> Self {
        let credential = &target.credentials[credential_index];
        let callers_secret = client.secret.as_ref().map(ExposeSecret::expose_secret);
        let callers_account = client.account.as_deref().or(callers_secret).unwrap_or_default();
        let issuer = credential.issuer(target.base_url.as_str(), callers_account);
        let payer = match (&client.key_name, credential.owner) {
            (Some(key_name), Owner::Caller) => issuer.for_client_key(key_name),
            (None, _) | (_, Owner::Operator) => issuer,
        };
        Self { target: Arc::clone(target), credential_index, issuer, payer }
    }

    pub(super) fn credential(&self) -> &Credential {
        &self.target.credentials[self.credential_index]
    }

    pub(super) fn provider(&self) -> &str {
        &self.target.provider
    }

    pub(super) fn model(&self) -> &str {
        &self.target.profile.model
    }

    /// The price of the tier that served a reply with this usage.
    pub(super) fn price_of(&self, usage: &Usage) -> Option<&Price> {
        usage.tier.and_then(|tier| self.target.prices.get(tier)).or(self.target.price.as_ref())
    }

    /// Whether the credential is the client's own login or key.
    pub(super) fn is_callers_own(&self) -> bool {
        self.credential().owner == Owner::Caller
    }

    /// How people are shown its key: by its id, or else by its position in the pool.
    pub(super) fn key_label(&self) -> Option<String> {
        let is_in_pool = self.target.credentials.len() > 1;
        let position = is_in_pool.then(|| format!("#{}", self.credential_index + 1));
        self.credential().id.clone().or(position)
    }
}
