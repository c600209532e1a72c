"""A destruction names the copies that each store makes and Tallybook cannot clean."""

from support.site import ids
from tallybook.erasure.scrub import out_of_reach
from tallybook.project import Project


def named(site):
    with Project(site.root).open_stores() as stores:
        return "; ".join(out_of_reach(stores))


def test_replica_buckets_and_publications_are_named(production, s3):
    production.day(1, ids(1, 2))
    production.run()
    assert "WAL" in named(production)
    assert "bucket" not in named(production)
    assert "publication" not in named(production)

    bucket = production.stores.bucket
    rule = {"Status": "Enabled", "Prefix": "lake/", "Destination": {"Bucket": "arn:aws:s3:::far-away"}}
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    s3.client.put_bucket_replication(Bucket=bucket, ReplicationConfiguration={"Role": "copier", "Rules": [rule]})
    production.stores.query("CREATE PUBLICATION to_bi FOR TABLE history.t; CREATE PUBLICATION unrelated")
    assert "the replica bucket far-away" in named(production)
    assert named(production).endswith("replicas; the subscribers of the publication to_bi")
