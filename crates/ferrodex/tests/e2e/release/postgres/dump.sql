SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.json_each(batch text) RETURNS TABLE(value jsonb)
    LANGUAGE sql IMMUTABLE
    AS $$SELECT * FROM jsonb_array_elements(batch::jsonb)$$;
CREATE FUNCTION public.unhex(digits text) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    AS $$SELECT decode(digits, 'hex')$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.client_keys (
    hash bytea NOT NULL,
    name text NOT NULL,
    revoked bigint NOT NULL,
    revision bigint NOT NULL,
    terms text NOT NULL
);
CREATE TABLE public.facts (
    key bytea NOT NULL,
    kind text NOT NULL,
    endpoint bigint NOT NULL,
    account bigint NOT NULL,
    scope text NOT NULL,
    lapses_at bigint,
    renewals bigint NOT NULL,
    slot text NOT NULL,
    thread text NOT NULL,
    provider text NOT NULL,
    recorded_at bigint NOT NULL,
    used_at bigint NOT NULL
);
CREATE TABLE public.ferrodex_format (
    version bigint NOT NULL
);
CREATE TABLE public.inbox (
    seq bigint NOT NULL,
    client text NOT NULL,
    day bigint NOT NULL,
    dollars double precision NOT NULL,
    record text NOT NULL
);
ALTER TABLE public.inbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.inbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.latest (
    kind text NOT NULL,
    name text NOT NULL,
    seen_at bigint NOT NULL,
    seen text NOT NULL
);
CREATE TABLE public.rates (
    client text NOT NULL,
    began_at bigint NOT NULL,
    requests bigint NOT NULL
);
CREATE TABLE public.requests (
    seq bigint NOT NULL,
    id text NOT NULL,
    started_at bigint NOT NULL,
    thread text NOT NULL,
    provider text NOT NULL,
    model text NOT NULL,
    failed bigint NOT NULL,
    resent bigint NOT NULL,
    record text NOT NULL,
    client text DEFAULT ''::text NOT NULL
);
ALTER TABLE public.requests ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.requests_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.roster (
    topic bigint NOT NULL,
    of_rests bigint NOT NULL,
    changed_at bigint NOT NULL,
    kept_until bigint NOT NULL,
    news text NOT NULL
);
CREATE TABLE public.spending (
    client text NOT NULL,
    day bigint NOT NULL,
    dollars double precision NOT NULL,
    requests bigint NOT NULL,
    unpriced bigint NOT NULL
);
CREATE TABLE public.threads (
    id text NOT NULL,
    parent text,
    agent text,
    first_at bigint NOT NULL,
    last_at bigint NOT NULL
);
CREATE TABLE public.totals (
    grain bigint NOT NULL,
    hour bigint NOT NULL,
    client text NOT NULL,
    thread text NOT NULL,
    provider text NOT NULL,
    model text NOT NULL,
    key_id text NOT NULL,
    first_at bigint NOT NULL,
    dollars double precision NOT NULL,
    requests bigint NOT NULL,
    failed bigint NOT NULL,
    sends bigint NOT NULL,
    failed_sends bigint NOT NULL,
    input bigint NOT NULL,
    cached bigint NOT NULL,
    cache_write bigint NOT NULL,
    output bigint NOT NULL,
    reasoning bigint NOT NULL,
    priced bigint NOT NULL,
    unpriced bigint NOT NULL,
    on_plan bigint NOT NULL,
    answered bigint NOT NULL,
    first_output_ms bigint NOT NULL
);
CREATE TABLE public.trails (
    key bytea NOT NULL,
    thread text NOT NULL,
    provider text NOT NULL,
    used_at bigint NOT NULL,
    trail text NOT NULL
);
COPY public.client_keys (hash, name, revoked, revision, terms) FROM stdin;
\\x3d6eb0b9584543409f42fc76d873c20caf363f7fb36bcb12d80b4508658d3dea	alice	0	1	{"name":"alice","allowedProviders":["chat","openai"],"allowedModels":["chat/m","openai/*"],"requestsPerMinute":1000,"dailyBudget":50.5,"monthlyBudget":500.0,"createdAt":"2098-03-06T17:42:42.541151936Z","expiresAt":"2099-07-01T00:00:00Z","revokedAt":null}
\\x0b2eb5d6b6fa27b0766e1a9bb132974505d0c40fad46060a50cfc9a15f234dfc	over-budget	0	2	{"name":"over-budget","allowedProviders":null,"allowedModels":null,"requestsPerMinute":null,"dailyBudget":null,"monthlyBudget":0.5,"createdAt":"2098-03-06T17:42:42.575406608Z","expiresAt":null,"revokedAt":null}
\\xc92d2014e01f1cc80661ab71960ffd193c6f0dcedb07cd5eef5a608b518427d3	revoked	1	4	{"name":"revoked","allowedProviders":null,"allowedModels":null,"requestsPerMinute":null,"dailyBudget":null,"monthlyBudget":null,"createdAt":"2098-03-06T17:42:42.607278392Z","expiresAt":null,"revokedAt":"2098-03-06T17:42:43.034346651Z"}
\.
COPY public.facts (key, kind, endpoint, account, scope, lapses_at, renewals, slot, thread, provider, recorded_at, used_at) FROM stdin;
\\x171df7b629cf4936fa3eb40ad2371382651beb1c192ad0eebcd3de5a03c28215	issued	1946012151416850377	-5794265292018069887		\N	0	reasoning	thread-main	openai	4044966162683	4044966162683
\\xb7418c334c1b9bf296e65860a0c606a82a26c3249f790e81a2332ab259ee136f	issued	1946012151416850377	-5794265292018069887		\N	0	argument	thread-main	openai	4044966162683	4044966162683
\\xc66f9257155bbddf89f4a940f05b8dcb6a6dbbabfb820f0f2185cec19ae33c93	accepted	1946012151416850377	-5794265292018069887		\N	0	part	thread-main	openai	4044966162726	4044966162726
\\x1bf5e2dc092b9d5c3a2f50138cf5ee6b575818eeceec4693dfd00b60afb16bfd	written	0	0		\N	0	argument	thread-worker	chat	4044966162736	4044966162736
\\xb8c257bf3e05513fb6f47cef01402e0f4ba1094d492e7684eb2208da7432504b	refused	1946012151416850377	-5794265292018069887		\N	0	reasoning	thread-marks	openai	4044966162742	4044966162742
\\xee8d4c34e0722f14a8a2320d1aece71034fd303e2c4f2c0e185854c85a903195	refused	1946012151416850377	-5794265292018069887	thread:thread-marks	\N	0	part	thread-marks	openai	4044966162754	4044966162754
\\xe4ae2cb862aa369f4bc237d143abd9a35137901b2907b8f3b83500be590b572e	refused	1946012151416850377	-5794265292018069887		4044966762765	0	compaction	thread-marks	openai	4044966162766	4044966162766
\\xe298ae667e40fd6cce08de51e0be8778ac0b49d6498dbad5db2b9ba657ab260f	refused	1946012151416850377	-5794265292018069887	content:e16e0ef676703bf8092a88411e6e90e54669e0eefa1d428713372580a6cd5add	\N	0	item	thread-marks	openai	4044966162778	4044966162778
\\x530e6cea99a7375283b40a12b60045488b5844207a7615c4e225217a20d45186	written	0	0		\N	0	argument	thread-alice	chat	4044966162975	4044966162975
\\xe0d2d764ce53158b2d8c2189383d92a015809bb35368882e5bc7b97306a3c408	refused	1946012151416850377	-5794265292018069887	thread:thread-helper	\N	0	part	thread-helper	openai	4044966162983	4044966162983
\.
COPY public.ferrodex_format (version) FROM stdin;
4
\.
COPY public.inbox (seq, client, day, dollars, record) FROM stdin;
16	over-budget	4044902400000	1	{"id":"req_fdx35332c3f506669230fdf02c42bf5","startedAt":"2098-03-06T17:42:43.04118304Z","thread":"thread-budget","parentThread":null,"agent":null,"clientKey":"over-budget","protocol":"responses","transport":"http","requestedModel":"chat/m","provider":"chat","model":"m","outcome":"completed","status":200,"error":null,"durationMs":8,"firstOutputMs":7,"addedMicros":1707,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":1.0,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"chat","model":"m","key":null,"transport":"http","atMs":1,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}
\.
COPY public.latest (kind, name, seen_at, seen) FROM stdin;
send	claude	4044966162829	{"reason":"first","provider":"claude","model":"claude-sonnet-4-5","key":null,"transport":"http","atMs":0,"outcome":"completed","error":null,"marked":0}
send	gem	4044966162877	{"reason":"first","provider":"gem","model":"gemini-3-pro","key":null,"transport":"http","atMs":0,"outcome":"completed","error":null,"marked":0}
plan	3e8ea7	4044966162896	{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}
send	chat	4044966162990	{"reason":"first","provider":"chat","model":"m","key":null,"transport":"http","atMs":0,"outcome":"completed","error":null,"marked":0}
send	openai	4044966162985	{"reason":"opaque-blob-rejection","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":5,"outcome":"completed","error":null,"marked":0}
send	pool	4044966162955	{"reason":"next-key","provider":"pool","model":"m","key":"second","transport":"http","atMs":47,"outcome":"completed","error":null,"marked":0}
plan	c6f9fa	4044966162985	{"account":"c6f9fa","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}
\.
COPY public.rates (client, began_at, requests) FROM stdin;
alice	4044966162970	2
\.
COPY public.requests (seq, id, started_at, thread, provider, model, failed, resent, record, client) FROM stdin;
1	req_fdx41af0b0550bf0f68d17e7c5ee8c0	4044966162632	thread-main	openai	gpt-5.6-sol	0	0	{"id":"req_fdx41af0b0550bf0f68d17e7c5ee8c0","startedAt":"2098-03-06T17:42:42.632527066Z","thread":"thread-main","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"websocket","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":50,"firstOutputMs":49,"addedMicros":7756,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"websocket","atMs":7,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
2	req_fdx21063f8f27704ffc42944ad481cd	4044966162688	thread-main	openai	gpt-5.6-sol	0	0	{"id":"req_fdx21063f8f27704ffc42944ad481cd","startedAt":"2098-03-06T17:42:42.688368416Z","thread":"thread-main","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":37,"firstOutputMs":37,"addedMicros":1237,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":1,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
3	req_fdx14c74971ff21cb884a18257dac4c	4044966162731	thread-worker	chat	m	0	0	{"id":"req_fdx14c74971ff21cb884a18257dac4c","startedAt":"2098-03-06T17:42:42.731070979Z","thread":"thread-worker","parentThread":"thread-main","agent":"/root/worker","clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"chat/m","provider":"chat","model":"m","outcome":"completed","status":200,"error":null,"durationMs":4,"firstOutputMs":4,"addedMicros":1571,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":1.0,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"chat","model":"m","key":null,"transport":"http","atMs":1,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
4	req_fdx54086589e0e96cfd84fa2659a0cb	4044966162739	thread-marks	openai	gpt-5.6-sol	0	1	{"id":"req_fdx54086589e0e96cfd84fa2659a0cb","startedAt":"2098-03-06T17:42:42.739174103Z","thread":"thread-marks","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":7,"firstOutputMs":6,"addedMicros":1019,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":2,"recoveryKinds":["opaque-blob-rejection"],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":1,"outcome":"failed","error":{"kind":"rejected","status":400,"message":"The encrypted content gAAA...euQ= could not be verified. Reason: Encrypted content could not be decrypted or parsed."},"marked":1,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}},{"reason":"opaque-blob-rejection","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":5,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[{"what":"reasoning left out","count":1}]}	key-43b5ef85
5	req_fdx32f8c6babd4949d56080054ded21	4044966162748	thread-marks	openai	gpt-5.6-sol	0	1	{"id":"req_fdx32f8c6babd4949d56080054ded21","startedAt":"2098-03-06T17:42:42.748812938Z","thread":"thread-marks","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":8,"firstOutputMs":8,"addedMicros":3820,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":2,"recoveryKinds":["opaque-blob-rejection"],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":3,"outcome":"failed","error":{"kind":"rejected","status":400,"message":"Encrypted function output content could not be decrypted or decoded."},"marked":1,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}},{"reason":"opaque-blob-rejection","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":6,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[{"what":"message part withheld","count":1}]}	key-43b5ef85
6	req_fdx9724915b58823670d7f3339b4ce0	4044966162759	thread-marks	openai	gpt-5.6-sol	0	1	{"id":"req_fdx9724915b58823670d7f3339b4ce0","startedAt":"2098-03-06T17:42:42.759712065Z","thread":"thread-marks","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":10,"firstOutputMs":10,"addedMicros":1102,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":2,"recoveryKinds":["opaque-blob-rejection"],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":1,"outcome":"failed","error":{"kind":"rejected","status":400,"message":"The encrypted content gAAA...u8c= could not be verified. Reason: Encrypted content could not be decrypted or parsed."},"marked":1,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}},{"reason":"opaque-blob-rejection","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":8,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[{"what":"compaction withheld","count":1}]}	key-43b5ef85
7	req_fdx8254fac056cd50d1251cac2f9b9b	4044966162773	thread-marks	openai	gpt-5.6-sol	0	1	{"id":"req_fdx8254fac056cd50d1251cac2f9b9b","startedAt":"2098-03-06T17:42:42.773098226Z","thread":"thread-marks","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":7,"firstOutputMs":7,"addedMicros":3515,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":2,"recoveryKinds":["history-item-rejection"],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":3,"outcome":"failed","error":{"kind":"rejected","status":400,"message":"Invalid property name in 'input[2].arguments': it is too long."},"marked":1,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}},{"reason":"history-item-rejection","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":6,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[{"what":"refused item sent as a note","count":2}]}	key-43b5ef85
8	req_fdx937dce802c6bed22858723d3c906	4044966162786	thread-main	claude	claude-sonnet-4-5	0	0	{"id":"req_fdx937dce802c6bed22858723d3c906","startedAt":"2098-03-06T17:42:42.786189374Z","thread":"thread-main","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"claude/claude-sonnet-4-5","provider":"claude","model":"claude-sonnet-4-5","outcome":"completed","status":200,"error":null,"durationMs":43,"firstOutputMs":42,"addedMicros":819,"usage":{"input":100,"cached":60,"cacheWrite":10,"output":7,"reasoning":3},"cost":null,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"claude","model":"claude-sonnet-4-5","key":null,"transport":"http","atMs":0,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
9	req_fdxdedad18d4018ef46d24d2522dc9f	4044966162833	thread-main	gem	gemini-3-pro	0	0	{"id":"req_fdxdedad18d4018ef46d24d2522dc9f","startedAt":"2098-03-06T17:42:42.833449793Z","thread":"thread-main","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"gem/gemini-3-pro","provider":"gem","model":"gemini-3-pro","outcome":"completed","status":200,"error":null,"durationMs":44,"firstOutputMs":44,"addedMicros":843,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"gem","model":"gemini-3-pro","key":null,"transport":"http","atMs":0,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
10	req_fdx1765450525f91ba53e0704127b06	4044966162881	thread-failover	chat	m	0	1	{"id":"req_fdx1765450525f91ba53e0704127b06","startedAt":"2098-03-06T17:42:42.881865729Z","thread":"thread-failover","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"combo/main","provider":"chat","model":"m","outcome":"completed","status":200,"error":null,"durationMs":20,"firstOutputMs":20,"addedMicros":12880,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":1.0,"plan":null,"sendCount":2,"recoveryKinds":["next-target"],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.5","key":null,"transport":"http","atMs":12,"outcome":"failed","error":{"kind":"rate-limited","status":429,"message":"Rate limit reached."},"marked":0,"plan":{"account":"3e8ea7","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}},{"reason":"next-target","provider":"chat","model":"m","key":null,"transport":"http","atMs":15,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
11	req_fdxa55f232792355d03e32a5c822155	4044966162905	thread-failover	pool	m	0	1	{"id":"req_fdxa55f232792355d03e32a5c822155","startedAt":"2098-03-06T17:42:42.90508558Z","thread":"thread-failover","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"pool/m","provider":"pool","model":"m","outcome":"completed","status":200,"error":null,"durationMs":50,"firstOutputMs":50,"addedMicros":2203,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":null,"sendCount":2,"recoveryKinds":["next-key"],"sends":[{"reason":"first","provider":"pool","model":"m","key":"first","transport":"http","atMs":2,"outcome":"failed","error":{"kind":"rate-limited","status":429,"message":"Slow down."},"marked":0},{"reason":"next-key","provider":"pool","model":"m","key":"second","transport":"http","atMs":47,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
12	req_fdx9b7ebc096c28a1632e97a221083b	4044966162962	thread-failover	chat	m	1	0	{"id":"req_fdx9b7ebc096c28a1632e97a221083b","startedAt":"2098-03-06T17:42:42.96210571Z","thread":"thread-failover","parentThread":null,"agent":null,"clientKey":"key-43b5ef85","protocol":"responses","transport":"http","requestedModel":"chat/m","provider":"chat","model":"m","outcome":"failed","status":502,"error":{"kind":"cut","status":null,"message":"chat: the connection broke: unexpected EOF during chunk size line"},"durationMs":3,"firstOutputMs":3,"addedMicros":1605,"usage":null,"cost":null,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"chat","model":"m","key":null,"transport":"http","atMs":1,"outcome":"failed","error":{"kind":"cut","status":null,"message":"the connection broke: unexpected EOF during chunk size line"},"marked":0}],"withheld":null,"losses":[]}	key-43b5ef85
13	req_fdx7bcaa13e0f247bf5fd499f2116c6	4044966162969	thread-alice	chat	m	0	0	{"id":"req_fdx7bcaa13e0f247bf5fd499f2116c6","startedAt":"2098-03-06T17:42:42.969515704Z","thread":"thread-alice","parentThread":null,"agent":null,"clientKey":"alice","protocol":"responses","transport":"http","requestedModel":"chat/m","provider":"chat","model":"m","outcome":"completed","status":200,"error":null,"durationMs":5,"firstOutputMs":5,"addedMicros":3250,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":1.0,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"chat","model":"m","key":null,"transport":"http","atMs":3,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	alice
14	req_fdxe6d1c263e8d8620561cfee9f3c6c	4044966162978	thread-helper	openai	gpt-5.6-sol	0	1	{"id":"req_fdxe6d1c263e8d8620561cfee9f3c6c","startedAt":"2098-03-06T17:42:42.978666243Z","thread":"thread-helper","parentThread":"thread-alice","agent":"/root/tester","clientKey":"alice","protocol":"responses","transport":"http","requestedModel":"gpt-5.6-sol","provider":"openai","model":"gpt-5.6-sol","outcome":"completed","status":200,"error":null,"durationMs":7,"firstOutputMs":7,"addedMicros":2317,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":null,"plan":{"account":"c6f9fa","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]},"sendCount":2,"recoveryKinds":["opaque-blob-rejection"],"sends":[{"reason":"first","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":2,"outcome":"failed","error":{"kind":"rejected","status":400,"message":"Encrypted function output content could not be decrypted or decoded."},"marked":1,"plan":{"account":"c6f9fa","windows":[{"minutes":300,"usedPercent":12.5,"resetsAt":"2100-01-01T00:00:00Z"}]}},{"reason":"opaque-blob-rejection","provider":"openai","model":"gpt-5.6-sol","key":null,"transport":"http","atMs":5,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[{"what":"message part withheld","count":1}]}	alice
15	req_fdxa5258921cd6fc0d0930048eea301	4044966162988	thread-revoked	chat	m	0	0	{"id":"req_fdxa5258921cd6fc0d0930048eea301","startedAt":"2098-03-06T17:42:42.988430733Z","thread":"thread-revoked","parentThread":null,"agent":null,"clientKey":"revoked","protocol":"responses","transport":"http","requestedModel":"chat/m","provider":"chat","model":"m","outcome":"completed","status":200,"error":null,"durationMs":2,"firstOutputMs":2,"addedMicros":750,"usage":{"input":100,"cached":60,"cacheWrite":0,"output":7,"reasoning":3},"cost":1.0,"plan":null,"sendCount":1,"recoveryKinds":[],"sends":[{"reason":"first","provider":"chat","model":"m","key":null,"transport":"http","atMs":0,"outcome":"completed","error":null,"marked":0}],"withheld":null,"losses":[]}	revoked
\.
COPY public.roster (topic, of_rests, changed_at, kept_until, news) FROM stdin;
4779558199219056502	1	4044966162896782	4045052562896	{"topic":4779558199219056502,"changedAt":"2098-03-06T17:42:42.89678219Z","what":{"rests":{"provider":"openai","key":null,"rests":[{"model":"gpt-5.5","since":"2098-03-06T17:42:42.89678219Z","until":"2098-03-06T18:42:42.89678219Z","firm":true,"cause":{"kind":"rate-limited","status":429,"message":"Rate limit reached."}}]}}}
1619395021415637649	0	4044966162896947	4045052562896	{"topic":1619395021415637649,"changedAt":"2098-03-06T17:42:42.8969478Z","what":{"tie":{"to":7463909318769924438,"wasOnPlan":true}}}
252256930039638218	1	4044966162952240	4045052562952	{"topic":252256930039638218,"changedAt":"2098-03-06T17:42:42.95224Z","what":{"rests":{"provider":"pool","key":"first","rests":[{"model":"m","since":"2098-03-06T17:42:42.95224Z","until":"2098-03-06T18:42:42.95224Z","firm":true,"cause":{"kind":"rate-limited","status":429,"message":"Slow down."}}]}}}
4658358801164331040	0	4044966162952545	4045052562952	{"topic":4658358801164331040,"changedAt":"2098-03-06T17:42:42.952545113Z","what":{"tie":{"to":16158342736018854116,"wasOnPlan":false}}}
1302274279543226709	1	4044966162974877	4045052562974	{"topic":1302274279543226709,"changedAt":"2098-03-06T17:42:42.974877739Z","what":{"rests":{"provider":"chat","key":null,"rests":[]}}}
\.
COPY public.spending (client, day, dollars, requests, unpriced) FROM stdin;
alice	4044902400000	1	2	0
key-43b5ef85	4044902400000	2	12	4
revoked	4044902400000	1	1	0
\.
COPY public.threads (id, parent, agent, first_at, last_at) FROM stdin;
thread-main	\N	\N	4044966162632	4044966162833
thread-marks	\N	\N	4044966162739	4044966162773
thread-worker	thread-main	/root/worker	4044966162731	4044966162731
thread-alice	\N	\N	4044966162969	4044966162969
thread-failover	\N	\N	4044966162881	4044966162962
thread-helper	thread-alice	/root/tester	4044966162978	4044966162978
thread-revoked	\N	\N	4044966162988	4044966162988
\.
COPY public.totals (grain, hour, client, thread, provider, model, key_id, first_at, dollars, requests, failed, sends, failed_sends, input, cached, cache_write, output, reasoning, priced, unpriced, on_plan, answered, first_output_ms) FROM stdin;
0	4044963600000			claude	claude-sonnet-4-5		4044966162786	0	1	0	1	0	100	60	10	7	3	0	1	0	1	42
0	4044963600000			gem	gemini-3-pro		4044966162833	0	1	0	1	0	100	60	0	7	3	0	1	0	1	44
0	4044963600000			openai	gpt-5.5		4044966162881	0	0	0	1	1	0	0	0	0	0	0	0	0	0	0
1	4044963600000	key-43b5ef85	thread-failover	openai	gpt-5.5		4044966162881	0	0	0	1	1	0	0	0	0	0	0	0	0	0	0
1	4044963600000	key-43b5ef85	thread-main	claude	claude-sonnet-4-5		4044966162786	0	1	0	1	0	100	60	10	7	3	0	1	0	1	42
1	4044963600000	key-43b5ef85	thread-main	gem	gemini-3-pro		4044966162833	0	1	0	1	0	100	60	0	7	3	0	1	0	1	44
1	4044963600000	key-43b5ef85	thread-main	openai	gpt-5.6-sol		4044966162632	0	2	0	2	0	200	120	0	14	6	0	0	2	2	86
1	4044963600000	key-43b5ef85	thread-marks	openai	gpt-5.6-sol		4044966162739	0	4	0	8	4	400	240	0	28	12	0	0	4	4	31
1	4044963600000	key-43b5ef85	thread-worker	chat	m		4044966162731	1	1	0	1	0	100	60	0	7	3	1	0	0	1	4
2	4044963600000	key-43b5ef85		claude	claude-sonnet-4-5		4044966162786	0	1	0	1	0	100	60	10	7	3	0	1	0	1	42
2	4044963600000	key-43b5ef85		gem	gemini-3-pro		4044966162833	0	1	0	1	0	100	60	0	7	3	0	1	0	1	44
2	4044963600000	key-43b5ef85		openai	gpt-5.5		4044966162881	0	0	0	1	1	0	0	0	0	0	0	0	0	0	0
2	4044963600000	key-43b5ef85		openai	gpt-5.6-sol		4044966162632	0	6	0	10	4	600	360	0	42	18	0	0	6	6	117
0	4044963600000			chat	m		4044966162731	4	5	1	5	1	400	240	0	28	12	4	1	0	5	34
0	4044963600000			openai	gpt-5.6-sol		4044966162632	0	7	0	12	5	700	420	0	49	21	0	0	7	7	124
0	4044963600000			pool	m	first	4044966162905	0	0	0	1	1	0	0	0	0	0	0	0	0	0	0
0	4044963600000			pool	m	second	4044966162905	0	1	0	1	0	100	60	0	7	3	0	1	0	1	50
1	4044963600000	alice	thread-alice	chat	m		4044966162969	1	1	0	1	0	100	60	0	7	3	1	0	0	1	5
1	4044963600000	alice	thread-helper	openai	gpt-5.6-sol		4044966162978	0	1	0	2	1	100	60	0	7	3	0	0	1	1	7
1	4044963600000	key-43b5ef85	thread-failover	chat	m		4044966162881	1	2	1	2	1	100	60	0	7	3	1	1	0	2	23
1	4044963600000	key-43b5ef85	thread-failover	pool	m	first	4044966162905	0	0	0	1	1	0	0	0	0	0	0	0	0	0	0
1	4044963600000	key-43b5ef85	thread-failover	pool	m	second	4044966162905	0	1	0	1	0	100	60	0	7	3	0	1	0	1	50
1	4044963600000	revoked	thread-revoked	chat	m		4044966162988	1	1	0	1	0	100	60	0	7	3	1	0	0	1	2
2	4044963600000	alice		chat	m		4044966162969	1	1	0	1	0	100	60	0	7	3	1	0	0	1	5
2	4044963600000	alice		openai	gpt-5.6-sol		4044966162978	0	1	0	2	1	100	60	0	7	3	0	0	1	1	7
2	4044963600000	key-43b5ef85		chat	m		4044966162731	2	3	1	3	1	200	120	0	14	6	2	1	0	3	27
2	4044963600000	key-43b5ef85		pool	m	first	4044966162905	0	0	0	1	1	0	0	0	0	0	0	0	0	0	0
2	4044963600000	key-43b5ef85		pool	m	second	4044966162905	0	1	0	1	0	100	60	0	7	3	0	1	0	1	50
2	4044963600000	revoked		chat	m		4044966162988	1	1	0	1	0	100	60	0	7	3	1	0	0	1	2
\.
COPY public.trails (key, thread, provider, used_at, trail) FROM stdin;
\\x7eba04ea87001fc0cf59df99c76ef89279d53e276b25c1b1b9e4a56c6f097ca5	thread-main	claude	4044966162829	{"issuer":{"endpoint":8910228386265476549,"account":-8903301649471303940},"model":"claude-sonnet-4-5","thoughts":[{"seal":{"form":"thinking","value":"Eq+/sig22d83e6b4df58ce17fb5e10dsig22d83e6b4df58ce17fb5e10dsig22d83e6b4df58ce17fb5e10dsig22d83e6b4df58ce17fb5e10d=="},"text":2668740288467087396}]}
\\xacca256c152dee9b22b6e611b7877172b648ae82135637b55f40aac8ef98f259	thread-main	gem	4044966162878	{"issuer":{"endpoint":5365400824869234095,"account":-6578816882331919599},"model":"gemini-3-pro","signature":{"form":"thought-signature","value":"Cs+/si584618e4348a6199f7a367fasi584618e4348a6199f7a367fasi584618e4348a6199f7a367fa=="}}
\.
SELECT pg_catalog.setval('public.inbox_seq_seq', 16, true);
SELECT pg_catalog.setval('public.requests_seq_seq', 15, true);
ALTER TABLE ONLY public.client_keys
    ADD CONSTRAINT client_keys_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.client_keys
    ADD CONSTRAINT client_keys_revision_key UNIQUE (revision);
ALTER TABLE ONLY public.facts
    ADD CONSTRAINT facts_pkey PRIMARY KEY (key, kind, endpoint, account, scope);
ALTER TABLE ONLY public.ferrodex_format
    ADD CONSTRAINT ferrodex_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.latest
    ADD CONSTRAINT latest_pkey PRIMARY KEY (kind, name);
ALTER TABLE ONLY public.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (client);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.roster
    ADD CONSTRAINT roster_pkey PRIMARY KEY (topic);
ALTER TABLE ONLY public.spending
    ADD CONSTRAINT spending_pkey PRIMARY KEY (client, day);
ALTER TABLE ONLY public.totals
    ADD CONSTRAINT sums_pkey PRIMARY KEY (grain, hour, client, thread, provider, model, key_id);
ALTER TABLE ONLY public.threads
    ADD CONSTRAINT threads_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.trails
    ADD CONSTRAINT trails_pkey PRIMARY KEY (key);
CREATE INDEX facts_by_use ON public.facts USING btree (used_at);
CREATE INDEX failed_by_model ON public.requests USING btree (model, seq) WHERE (failed = 1);
CREATE INDEX failed_by_provider ON public.requests USING btree (provider, seq) WHERE (failed = 1);
CREATE INDEX failed_requests ON public.requests USING btree (seq) WHERE (failed = 1);
CREATE INDEX inbox_by_client ON public.inbox USING btree (client) WHERE (client <> ''::text);
CREATE UNIQUE INDEX keys_by_name ON public.client_keys USING btree (name) WHERE (revoked = 0);
CREATE INDEX marks_by_thread ON public.facts USING btree (thread) WHERE (kind = 'refused'::text);
CREATE INDEX requests_by_client ON public.requests USING btree (client, seq) WHERE (client <> ''::text);
CREATE INDEX requests_by_model ON public.requests USING btree (model, seq);
CREATE INDEX requests_by_provider ON public.requests USING btree (provider, seq);
CREATE INDEX requests_by_thread ON public.requests USING btree (thread, seq);
CREATE INDEX requests_by_time ON public.requests USING btree (started_at);
CREATE INDEX resent_by_model ON public.requests USING btree (model, seq) WHERE (resent = 1);
CREATE INDEX resent_by_provider ON public.requests USING btree (provider, seq) WHERE (resent = 1);
CREATE INDEX resent_requests ON public.requests USING btree (seq) WHERE (resent = 1);
CREATE INDEX rests_by_time ON public.roster USING btree (changed_at) WHERE (of_rests = 1);
CREATE INDEX roster_by_end ON public.roster USING btree (kept_until);
CREATE INDEX spending_by_day ON public.spending USING btree (day);
CREATE INDEX threads_by_parent ON public.threads USING btree (parent);
CREATE INDEX threads_by_time ON public.threads USING btree (last_at);
CREATE INDEX totals_by_thread ON public.totals USING btree (thread) WHERE (grain = 1);
CREATE INDEX trails_by_use ON public.trails USING btree (used_at);
