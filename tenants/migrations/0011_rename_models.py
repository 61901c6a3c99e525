"""Only the classes are renamed. The tables keep their names, which backups and running processes know."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tenants", "0010_hashed_session_keys")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("Tally", "tenants_tally"),
                migrations.RenameModel("Tally", "RateLimitCounter"),
            ]
        )
    ]
