"""Only the classes are renamed. The tables keep their names, which backups and running processes know."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("portal", "0001_kept_replies")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("KeptReply", "portal_keptreply"),
                migrations.RenameModel("KeptReply", "IdempotencyRecord"),
            ]
        )
    ]
